// The mock's libtorch_cuda.so.
#include "c10.hpp"

using c10::cuda::CUDACachingAllocator::allocator;

// Makes tensors of 1000, 3000 and 100 bytes, and frees the first before it makes the last. Then it
// asks for `excess` bytes, unless that is 0. Returns how many reports reached the profiler.
extern "C" int train(size_t excess)
{
    allocator->init(c10::cuda::device_count_ensure_non_zero());

    void *first = allocator->allocate(1000);
    allocator->allocate(3000);
    allocator->release(first, 1000);
    allocator->allocate(100);
    if (excess)
        allocator->allocate(excess);
    return c10::countProfilerReports();
}
