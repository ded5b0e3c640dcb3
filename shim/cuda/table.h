/* Every function of the driver's that the library stands in for.
 *
 * A row gives the exported name; the base name and the version by which cuGetProcAddress knows that
 * variant (see cudaTypedefs.h); and its traits. */
#ifndef SHIM_CUDA_TABLE_H
#define SHIM_CUDA_TABLE_H

enum hook_traits {
    PER_THREAD = 1, /* stream 0 is the per-thread stream */
    VITAL = 2,      /* pooling is unsafe once the program has a variant of it that we don't see */
};

#define WITH_PTSZ(X, name, base, version, traits) \
    X(name, base, version, traits)                \
    X(name##_ptsz, base, (version) < 7000 ? 7000 : (version), (traits) | PER_THREAD)

#define WITH_V2(X, base, first_version, second_version, traits) \
    X(base, base, first_version, traits)                        \
    X(base##_v2, base, second_version, traits)

/* clang-format off */
#define HOOKS(X) \
    WITH_V2(X, cuGetProcAddress, 11030, 12000, VITAL) \
    \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, 0) \
    X(cuMemFree_v2, cuMemFree, 3020, VITAL) \
    WITH_PTSZ(X, cuMemAllocAsync, cuMemAllocAsync, 11020, 0) \
    WITH_PTSZ(X, cuMemFreeAsync, cuMemFreeAsync, 11020, VITAL) \
    X(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010, VITAL) \
    \
    X(cuDeviceSetMemPool, cuDeviceSetMemPool, 11020, 0) \
    X(cuMemSetMemPool, cuMemSetMemPool, 13000, 0) \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, 0) \
    X(cuMemPoolSetAttribute, cuMemPoolSetAttribute, 11020, 0) \
    \
    WITH_PTSZ(X, cuStreamSynchronize, cuStreamSynchronize, 2000, 0) \
    WITH_V2(X, cuStreamDestroy, 2000, 4000, VITAL) \
    WITH_PTSZ(X, cuStreamWaitEvent, cuStreamWaitEvent, 3020, VITAL) \
    WITH_PTSZ(X, cuStreamBeginCapture, cuStreamBeginCapture, 10000, VITAL) \
    WITH_PTSZ(X, cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010, VITAL) \
    WITH_PTSZ(X, cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, 12030, VITAL) \
    WITH_PTSZ(X, cuStreamEndCapture, cuStreamEndCapture, 10000, VITAL) \
    X(cuEventSynchronize, cuEventSynchronize, 2000, 0) \
    \
    WITH_V2(X, cuCtxSynchronize, 2000, 13000, 0) \
    WITH_V2(X, cuCtxDestroy, 2000, 4000, VITAL) \
    X(cuCtxDetach, cuCtxDetach, 2000, VITAL) \
    X(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, VITAL) \
    X(cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, 4000, VITAL) \
    X(cuCtxDisablePeerAccess, cuCtxDisablePeerAccess, 4000, 0) \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, 0) \
    WITH_V2(X, cuDevicePrimaryCtxRelease, 7000, 11000, VITAL) \
    WITH_V2(X, cuDevicePrimaryCtxReset, 7000, 11000, VITAL)
/* clang-format on */

#endif
