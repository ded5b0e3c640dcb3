/* Finding the driver, once. */
#include "sim/runtime/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#define OLDEST_DRIVER 13000
#define LOOK_UP_VERSION 12000

struct driver legacy;
struct driver per_thread;

static cudaError_t loaded = cudaErrorInsufficientDriver;
static cudaError_t initialized;

static bool fill(struct driver *table, PFN_cuGetProcAddress_v12000 look_up, cuuint64_t flags)
{
    CUdriverProcAddressQueryResult status;
    int missing = 0;
#define LOOK_UP(name, version)                                      \
    look_up(#name, (void **)&table->name, version, flags, &status); \
    missing += !table->name;
    DRIVER_CALLS(LOOK_UP)
    return missing == 0;
}

/* NVIDIA's runtime asks for the empty name first, and then for the lookup function itself. */
static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 first = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!first)
        return;
    void *found = NULL;
    first("", &found, 0, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    first("cuGetProcAddress", &found, LOOK_UP_VERSION, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    int version;
    if (found && fill(&legacy, found, CU_GET_PROC_ADDRESS_DEFAULT) &&
        fill(&per_thread, found, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) &&
        legacy.cuDriverGetVersion(&version) == CUDA_SUCCESS && version >= OLDEST_DRIVER)
        loaded = cudaSuccess;
}

cudaError_t runtime_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded;
}

static void initialize(void)
{
    initialized = runtime_load();
    if (initialized == cudaSuccess)
        initialized = (cudaError_t)legacy.cuInit(0);
}

cudaError_t runtime_initialize(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    return initialized;
}

/* The flags and the results of a query have the same values in both APIs. */
/* clang-format off */
EXPORT_WITH(runtime_load, legacy, cudaGetDriverEntryPointByVersion,
    driver->cuGetProcAddress(name, function, (int)version, flags,
                             (CUdriverProcAddressQueryResult *)status),
    const char *name, void **function, unsigned version, unsigned long long flags,
    enum cudaDriverEntryPointQueryResult *status)
/* clang-format on */

/* With no driver the version is 0, which is not an error. */
EXPORTED cudaError_t cudaDriverGetVersion(int *version)
{
    if (!version)
        return runtime_leave(cudaErrorInvalidValue);
    *version = 0;
    runtime_load();
    if (!legacy.cuDriverGetVersion)
        return cudaSuccess;
    return runtime_leave(legacy.cuDriverGetVersion(version));
}

EXPORTED cudaError_t cudaRuntimeGetVersion(int *version)
{
    if (!version)
        return runtime_leave(cudaErrorInvalidValue);
    *version = CUDART_VERSION;
    return cudaSuccess;
}
