/* Devices and their primary contexts.
 *
 * A thread's device is that of its current context, whoever made it. A thread with none gets
 * device 0's primary context at the first call that needs one. */
#include "sim/runtime/runtime.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#define MAX_DEVICES 16

/* The runtime holds one reference to a primary context, from its first use until a reset. */
struct primary {
    _Atomic(CUcontext) context;
    _Atomic bool retained;
};

static struct primary primaries[MAX_DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static CUresult retain(int device, CUcontext *context)
{
    if (device < 0 || device >= MAX_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    struct primary *primary = &primaries[device];
    pthread_mutex_lock(&lock);
    *context = primary->context;
    CUresult result =
        primary->retained ? CUDA_SUCCESS : legacy.cuDevicePrimaryCtxRetain(context, device);
    if (result == CUDA_SUCCESS) {
        primary->context = *context;
        primary->retained = true;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult set_device(int device)
{
    CUcontext context;
    CUresult result = retain(device, &context);
    return result != CUDA_SUCCESS ? result : legacy.cuCtxSetCurrent(context);
}

/* The device that has `context` as its primary, or -1. */
static int owner_of(CUcontext context)
{
    for (int device = 0; device < MAX_DEVICES; device++)
        if (primaries[device].context == context)
            return device;
    return -1;
}

static CUresult bind_context(void)
{
    CUcontext context;
    CUresult result = legacy.cuCtxGetCurrent(&context);
    if (result != CUDA_SUCCESS)
        return result;
    if (!context)
        return set_device(0);
    int device = owner_of(context);
    return device < 0 || primaries[device].retained ? CUDA_SUCCESS : set_device(device);
}

cudaError_t runtime_bind(void)
{
    cudaError_t error = runtime_initialize();
    return error != cudaSuccess ? error : (cudaError_t)bind_context();
}

static CUresult get_device(int *device)
{
    CUcontext context;
    CUresult result = device ? legacy.cuCtxGetCurrent(&context) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS)
        return result;
    *device = context ? owner_of(context) : 0;
    return *device < 0 ? legacy.cuCtxGetDevice(device) : CUDA_SUCCESS;
}

static CUresult reset(void)
{
    int device;
    CUresult result = get_device(&device);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&lock);
    result = legacy.cuDevicePrimaryCtxReset(device);
    if (result == CUDA_SUCCESS && atomic_exchange(&primaries[device].retained, false))
        result = legacy.cuDevicePrimaryCtxRelease(device);
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult synchronize(void)
{
    CUcontext context;
    CUresult result = legacy.cuCtxGetCurrent(&context);
    return result != CUDA_SUCCESS ? result : legacy.cuCtxSynchronize(context);
}

static CUresult enable_peer(int device, unsigned flags)
{
    CUcontext peer;
    CUresult result = retain(device, &peer);
    return result != CUDA_SUCCESS ? result : legacy.cuCtxEnablePeerAccess(peer, flags);
}

static CUresult disable_peer(int device)
{
    CUcontext peer;
    CUresult result = retain(device, &peer);
    return result != CUDA_SUCCESS ? result : legacy.cuCtxDisablePeerAccess(peer);
}

/* clang-format off */
EXPORT_WITHOUT_CONTEXT(cudaGetDeviceCount, driver->cuDeviceGetCount(count), int *count)
EXPORT_WITHOUT_CONTEXT(cudaGetDevice, get_device(device), int *device)
EXPORT_WITHOUT_CONTEXT(cudaSetDevice, set_device(device), int device)
EXPORT_WITHOUT_CONTEXT(cudaDeviceReset, reset(), void)
EXPORT_WITHOUT_CONTEXT(cudaDeviceGetAttribute,
    driver->cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device),
    int *value, enum cudaDeviceAttr attribute, int device)
EXPORT_WITHOUT_CONTEXT(cudaDeviceCanAccessPeer, driver->cuDeviceCanAccessPeer(can, device, peer),
    int *can, int device, int peer)
EXPORT(cudaDeviceSynchronize, synchronize(), void)
EXPORT(cudaDeviceEnablePeerAccess, enable_peer(device, flags), int device, unsigned flags)
EXPORT(cudaDeviceDisablePeerAccess, disable_peer(device), int device)
EXPORT_WITHOUT_CONTEXT(cudaDeviceGetPCIBusId, driver->cuDeviceGetPCIBusId(text, size, device),
    char *text, int size, int device)
