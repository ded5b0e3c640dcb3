#include "tests/preload/device/plugin.h"

#include <cuda_runtime_api.h>

static int allocate(void **pointer, size_t size)
{
    return (int)cudaMalloc(pointer, size);
}

static int free_now(void *pointer)
{
    return (int)cudaFree(pointer);
}

static int allocate_async(void **pointer, size_t size)
{
    return (int)cudaMallocAsync(pointer, size, NULL);
}

static int free_async(void *pointer)
{
    return (int)cudaFreeAsync(pointer, NULL);
}

static int last_error(void)
{
    return (int)cudaGetLastError();
}

static void *bound_allocator(void)
{
    return (void *)cudaMalloc;
}

static int allocate_pinned(void **pointer, size_t size)
{
    return (int)cudaHostAlloc(pointer, size, 0);
}

const struct plugin plugin = {allocate,   free_now,        allocate_async, free_async,
                              last_error, bound_allocator, allocate_pinned};
