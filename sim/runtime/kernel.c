/* Kernels. Only NVIDIA's private calls tell a runtime which kernels a program has, so any address
 * is taken for one. A launch does nothing, and doesn't reach the driver. */
#include "sim/runtime/runtime.h"

#define MAX_MULTIPROCESSOR_THREADS 2048

static CUresult get_attributes(struct cudaFuncAttributes *attributes)
{
    if (!attributes)
        return CUDA_ERROR_INVALID_VALUE;
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024,
                                              .numRegs = 32,
                                              .ptxVersion = 80,
                                              .binaryVersion = 80,
                                              .maxDynamicSharedSizeBytes = 48 << 10};
    return CUDA_SUCCESS;
}

static CUresult get_occupancy(int *blocks, int threads)
{
    if (!blocks || threads <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    *blocks = MAX_MULTIPROCESSOR_THREADS / threads;
    return CUDA_SUCCESS;
}

/* clang-format off */
#define LAUNCH_PARAMETERS                                                                          \
    UNUSED const void *kernel, UNUSED dim3 grid, UNUSED dim3 block, UNUSED void **arguments,       \
    UNUSED size_t shared, UNUSED cudaStream_t stream

EXPORT_BOTH(cudaLaunchKernel, _ptsz, CUDA_SUCCESS, LAUNCH_PARAMETERS)
EXPORT_BOTH(cudaLaunchCooperativeKernel, _ptsz, CUDA_SUCCESS, LAUNCH_PARAMETERS)
EXPORT_BOTH(cudaLaunchKernelExC, _ptsz, CUDA_SUCCESS,
    UNUSED const cudaLaunchConfig_t *shape, UNUSED const void *kernel, UNUSED void **arguments)
EXPORT(cudaFuncGetAttributes, get_attributes(attributes),
    struct cudaFuncAttributes *attributes, UNUSED const void *kernel)
EXPORT(cudaFuncSetAttribute, CUDA_SUCCESS,
    UNUSED const void *kernel, UNUSED enum cudaFuncAttribute attribute, UNUSED int value)
EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessor, get_occupancy(blocks, threads),
    int *blocks, UNUSED const void *kernel, int threads, UNUSED size_t shared)
EXPORT(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, get_occupancy(blocks, threads),
    int *blocks, UNUSED const void *kernel, int threads, UNUSED size_t shared,
    UNUSED unsigned flags)
EXPORT(cudaProfilerStart, CUDA_SUCCESS, void)
EXPORT(cudaProfilerStop, CUDA_SUCCESS, void)
