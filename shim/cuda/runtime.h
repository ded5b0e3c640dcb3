/* The runtime's exports. They only note who is calling, and call the real runtime, so that its
 * last-error state stays its own; the memory comes from the driver's hooks beneath it. */
#ifndef SHIM_CUDA_RUNTIME_H
#define SHIM_CUDA_RUNTIME_H

#include <stdbool.h>

#include "base/compiler.h"

#define RUNTIME_EXPORTS(X)          \
    X(cudaMalloc)                   \
    X(cudaMallocAsync)              \
    X(cudaMallocAsync_ptsz)         \
    X(cudaMallocFromPoolAsync)      \
    X(cudaMallocFromPoolAsync_ptsz) \
    X(cudaMallocManaged)            \
    X(cudaMallocPitch)              \
    X(cudaMallocHost)               \
    X(cudaHostAlloc)                \
    X(cudaFree)                     \
    X(cudaFreeAsync)                \
    X(cudaFreeAsync_ptsz)

enum runtime_export {
#define RUNTIME_ID(name) RUNTIME_##name,
    RUNTIME_EXPORTS(RUNTIME_ID)
#undef RUNTIME_ID
    RUNTIME_EXPORT_COUNT
};

bool runtime_is_exported(const char *name);

/* The allocation that this thread is making through an export, if any. */
extern __thread struct runtime_call {
    const void *caller;
    bool has_reached_driver;
} runtime_call;

/* Returns the runtime's caller if there is one, or else `driver_caller`. */
FAST_PATH const void *runtime_claim_caller(const void *driver_caller)
{
    runtime_call.has_reached_driver = true;
    return runtime_call.caller ? runtime_call.caller : driver_caller;
}

#endif
