/* Kernels. A launch takes its place in a stream or a graph, and does nothing. */
#include "sim/driver/entry.h"
#include "sim/driver/module.h"
#include "sim/driver/stream.h"

#define MAX_BLOCK_THREADS 1024
#define MAX_MULTIPROCESSOR_THREADS 2048

static const int attributes[CU_FUNC_ATTRIBUTE_MAX] = {
    [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_THREADS,
    [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
    [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 80,
    [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 80,
    [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = 48 << 10,
};

static CUresult check_attribute(CUfunction function, CUfunction_attribute attribute)
{
    TRY(function_check(function));
    return require(attribute < CU_FUNC_ATTRIBUTE_MAX);
}

static CUresult get_attribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    TRY(check_attribute(function, attribute));
    return ANSWER(value, attributes[attribute]);
}

static CUresult get_occupancy(int *blocks, CUfunction function, int threads)
{
    TRY(function_check(function));
    TRY(require(threads > 0));
    return ANSWER(blocks, MAX_MULTIPROCESSOR_THREADS / threads);
}

static CUresult launch(const CUlaunchConfig *shape, CUfunction function)
{
    TRY(function_check(function));
    TRY(require(shape && shape->gridDimX && shape->gridDimY && shape->gridDimZ));
    uint64_t threads = (uint64_t)shape->blockDimX * shape->blockDimY * shape->blockDimZ;
    TRY(require(threads > 0 && threads <= MAX_BLOCK_THREADS));
    struct stream *stream;
    TRY(stream_begin_work(shape->hStream, &stream));
    stream_submit(stream, &(struct work){.kind = WORK_KERNEL});
    return CUDA_SUCCESS;
}

/* clang-format off */
#define LAUNCH_PARAMETERS                                                                          \
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,      \
    unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, UNUSED void **arguments
#define LAUNCH                                                                                     \
    launch(&(CUlaunchConfig){grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream,    \
                             NULL, 0}, function)

EXPORT_PTSZ(cuLaunchKernel, , 4000, LAUNCH, LAUNCH_PARAMETERS, UNUSED void **extra)
EXPORT_PTSZ(cuLaunchCooperativeKernel, , 9000, LAUNCH, LAUNCH_PARAMETERS)
EXPORT_PTSZ(cuLaunchKernelEx, , 11060, launch(shape, function),
    const CUlaunchConfig *shape, CUfunction function, UNUSED void **arguments, UNUSED void **extra)
EXPORT(cuFuncGetAttribute, , 2020, get_attribute(value, attribute, function),
    int *value, CUfunction_attribute attribute, CUfunction function)
EXPORT(cuFuncSetAttribute, , 9000, check_attribute(function, attribute),
    CUfunction function, CUfunction_attribute attribute, UNUSED int value)
EXPORT(cuFuncSetCacheConfig, , 3000, function_check(function),
    CUfunction function, UNUSED CUfunc_cache preference)
EXPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050,
    get_occupancy(blocks, function, threads),
    int *blocks, CUfunction function, int threads, UNUSED size_t shared)
