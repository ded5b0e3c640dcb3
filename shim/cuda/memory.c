/* Hooks that allocate and free. */
#include "shim/cuda/callers.h"
#include "shim/cuda/hook.h"

FAST_PATH CUresult allocate(CUdeviceptr *address, size_t size, CUstream stream, const void *caller)
{
    struct request request = {.kind = stream ? MEMORY_ASYNC : MEMORY_SYNC,
                              .size = size,
                              .stream = stream,
                              .origin = origin_of(caller)};
    CUresult result = devices_allocate(&request);

    if (likely(result == CUDA_SUCCESS))
        *address = request.address;
    return result;
}

/* What an empty request means is for the driver to say. */
#define ALLOCATE(address, size, stream)                                                         \
    (likely((address) && (size)) ? allocate(address, size, stream, __builtin_return_address(0)) \
                                 : CALL_NOW())

EXPORT CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    return HOOK(cuMemAlloc_v2, (address, size), ALLOCATE(address, size, NULL));
}

EXPORT CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    return HOOK(cuMemAllocAsync, (address, size, stream),
                ALLOCATE(address, size, or_legacy(stream)));
}

EXPORT CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream)
{
    return HOOK(cuMemAllocAsync_ptsz, (address, size, stream),
                ALLOCATE(address, size, or_per_thread(stream)));
}

EXPORT CUresult cuMemFree_v2(CUdeviceptr address)
{
    return HOOK(cuMemFree_v2, (address), devices_free(address, NULL));
}

EXPORT CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    return HOOK(cuMemFreeAsync, (address, stream), devices_free(address, or_legacy(stream)));
}

EXPORT CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    return HOOK(cuMemFreeAsync_ptsz, (address, stream),
                devices_free(address, or_per_thread(stream)));
}
