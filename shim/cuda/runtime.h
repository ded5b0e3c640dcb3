/* The runtime's exports. They only note who is calling, and call the next definition, so that the
 * runtime's last-error state stays its own; the memory comes from the driver's hooks beneath it. */
#ifndef SHIM_CUDA_RUNTIME_H
#define SHIM_CUDA_RUNTIME_H

#include <stdbool.h>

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

/* The allocation that this thread is making through an export, if any. */
extern __thread struct runtime_call {
    const void *caller;
    bool has_reached_driver;
} runtime_call;

#endif
