/* The simulated runtime: a thin layer over whichever libcuda.so.1 the loader finds.
 *
 * It reaches the driver as NVIDIA's runtime does, through dlopen, dlsym and cuGetProcAddress, and
 * asks for the same variants. The codes that it passes on mean the same in both APIs. */
#ifndef GPUSIM_RUNTIME_H
#define GPUSIM_RUNTIME_H

/* Keeps base names from being macros for their newest variants. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>
#undef __CUDA_API_VERSION_INTERNAL

#include <cuda_runtime_api.h>

/* clang-format off */
#define DRIVER_CALLS(X)                                                                            \
    X(cuInit, 2000) X(cuDriverGetVersion, 2020) X(cuGetErrorString, 6000)                          \
    X(cuDeviceGetCount, 2000) X(cuDeviceGetAttribute, 2000) X(cuDeviceCanAccessPeer, 4000)         \
    X(cuDevicePrimaryCtxRetain, 7000) X(cuDevicePrimaryCtxRelease, 7000)                           \
    X(cuDevicePrimaryCtxReset, 7000)                                                               \
    X(cuCtxGetCurrent, 4000) X(cuCtxSetCurrent, 4000) X(cuCtxGetDevice, 2000)                      \
    X(cuCtxSynchronize, 13000) X(cuCtxEnablePeerAccess, 4000) X(cuCtxDisablePeerAccess, 4000)      \
    X(cuMemAlloc, 3020) X(cuMemAllocPitch, 3020) X(cuMemAllocManaged, 6000) X(cuMemFree, 3020)     \
    X(cuMemHostAlloc, 2020) X(cuMemFreeHost, 2000) X(cuMemGetInfo, 3020)                           \
    X(cuMemAllocAsync, 11020) X(cuMemAllocFromPoolAsync, 11020) X(cuMemFreeAsync, 11020)           \
    X(cuDeviceGetDefaultMemPool, 11020) X(cuDeviceGetMemPool, 11020) X(cuDeviceSetMemPool, 11020)  \
    X(cuMemPoolCreate, 11020) X(cuMemPoolDestroy, 11020) X(cuMemPoolTrimTo, 11020)                 \
    X(cuMemPoolGetAttribute, 11020) X(cuMemPoolSetAttribute, 11020) X(cuMemPoolSetAccess, 11020)   \
    X(cuIpcGetMemHandle, 4010) X(cuIpcOpenMemHandle, 11000) X(cuIpcCloseMemHandle, 4010)           \
    X(cuMemcpy, 4000) X(cuMemcpyAsync, 4000) X(cuMemsetD8, 3020) X(cuMemsetD8Async, 3020)          \
    X(cuStreamCreateWithPriority, 5050) X(cuStreamDestroy, 4000) X(cuStreamSynchronize, 2000)      \
    X(cuStreamQuery, 2000) X(cuStreamWaitEvent, 3020) X(cuLaunchHostFunc, 10000)                   \
    X(cuEventCreate, 2000) X(cuEventDestroy, 4000) X(cuEventRecord, 2000) X(cuEventQuery, 2000)    \
    X(cuEventSynchronize, 2000) X(cuEventElapsedTime, 12080)                                       \
    X(cuStreamBeginCapture, 10010) X(cuStreamEndCapture, 10000) X(cuStreamIsCapturing, 10000)      \
    X(cuGraphInstantiateWithFlags, 11040) X(cuGraphLaunch, 10000) X(cuGraphDestroy, 10000)         \
    X(cuGraphExecDestroy, 10000) X(cuGraphGetNodes, 10000) X(cuGraphUpload, 11010)                 \
    X(cuDeviceGetGraphMemAttribute, 11040) X(cuDeviceSetGraphMemAttribute, 11040)                  \
    X(cuDeviceGraphMemTrim, 11040) X(cuStreamGetCaptureInfo, 12030)                                \
    X(cuThreadExchangeStreamCaptureMode, 10010) X(cuEventRecordWithFlags, 11010)                   \
    X(cuStreamGetPriority, 5050) X(cuStreamGetFlags, 5050) X(cuCtxGetStreamPriorityRange, 5050)    \
    X(cuStreamAddCallback, 5000) X(cuIpcGetEventHandle, 4010) X(cuIpcOpenEventHandle, 4010)        \
    X(cuDeviceGetName, 2000) X(cuDeviceGetUuid, 11040) X(cuDeviceTotalMem, 3020)                   \
    X(cuDeviceGetPCIBusId, 4010) X(cuPointerGetAttributes, 7000) X(cuMemHostRegister, 6050)        \
    X(cuMemHostUnregister, 4000) X(cuMemHostGetDevicePointer, 3020) X(cuGetProcAddress, 12000)
/* clang-format on */

struct driver {
#define MEMBER(name, version) PFN_##name##_v##version name;
    DRIVER_CALLS(MEMBER)
#undef MEMBER
};

/* The driver's calls, by what they take stream 0 to mean. Set once runtime_load has succeeded. */
extern struct driver legacy;
extern struct driver per_thread;

/* Finds the driver's calls; also initialises the driver; also gives the thread a context. */
cudaError_t runtime_load(void);
cudaError_t runtime_initialize(void);
cudaError_t runtime_bind(void);

/* Notes a failure as the thread's last error, and returns it. */
cudaError_t runtime_leave(int result);

#define EXPORTED __attribute__((visibility("default")))

/* Marks a parameter that the simulator ignores. */
#define UNUSED __attribute__((unused))

/* Defines an entry point that evaluates `call`, with `driver` in scope, if `prepare` succeeds. */
#define EXPORT_WITH(prepare, table, name, call, ...)                               \
    EXPORTED cudaError_t name(__VA_ARGS__);                                        \
    cudaError_t name(__VA_ARGS__)                                                  \
    {                                                                              \
        UNUSED const struct driver *driver = &(table);                             \
        cudaError_t refusal = prepare();                                           \
        return runtime_leave(refusal != cudaSuccess ? (int)refusal : (int)(call)); \
    }

#define EXPORT(name, ...) EXPORT_WITH(runtime_bind, legacy, name, __VA_ARGS__)
#define EXPORT_WITHOUT_CONTEXT(name, ...) EXPORT_WITH(runtime_initialize, legacy, name, __VA_ARGS__)

/* A call and its per-thread variant, whose suffix is _ptsz or _ptds. */
#define EXPORT_BOTH(name, suffix, ...) \
    EXPORT(name, __VA_ARGS__)          \
    EXPORT_WITH(runtime_bind, per_thread, name##suffix, __VA_ARGS__)

#endif
