// RMM's pool with its default sizes, over cudaMalloc. A failure is an exception, and ends the run.
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include "tests/bench/device/speed/allocator.h"

namespace {

rmm::mr::cuda_memory_resource upstream;
auto *const pool = new rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>(&upstream);

int allocate(CUdeviceptr *block, size_t size, CUstream stream)
{
    *block = reinterpret_cast<CUdeviceptr>(pool->allocate(size, stream));
    return 0;
}

int deallocate(CUdeviceptr block, size_t size, CUstream stream)
{
    pool->deallocate(reinterpret_cast<void *>(block), size, stream);
    return 0;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const allocator peer = {allocate, deallocate};
