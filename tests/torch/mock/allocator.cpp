// The mock's libc10_cuda.so: a cache that cuts tensors from one segment, and never reuses them.
#include <cuda_runtime_api.h>

#include "c10.hpp"

#ifdef UNKNOWN_ALLOCATOR
#define NativeCachingAllocator NovelAllocator
#endif

int8_t c10::cuda::device_count_ensure_non_zero()
{
    return 1;
}

namespace c10::cuda::CUDACachingAllocator
{
namespace Native
{

constexpr size_t SEGMENT = 2 << 20, ROUNDING = 512;
constexpr Device DEVICE = {1, 0};

class NativeCachingAllocator : public CUDAAllocator
{
    std::function<void(const TraceEntry &)> tracker;
    char *segment = nullptr;
    size_t used = 0, live = 0;

    static size_t rounded(size_t size)
    {
        return (size + ROUNDING - 1) / ROUNDING * ROUNDING;
    }

    void track(Action action, void *address, size_t size)
    {
        TraceEntry entry{};

        entry.action = action;
        entry.address = address;
        entry.size = size;
        if (tracker)
            tracker(entry);
    }

  public:
    void *allocate(size_t size) override
    {
        void *pointer;

        if (!segment && cudaMalloc(&pointer, SEGMENT) == cudaSuccess) {
            segment = static_cast<char *>(pointer);
            track(SEGMENT_ALLOC, segment, SEGMENT);
        }
        if (size > SEGMENT && cudaMalloc(&pointer, size) != cudaSuccess) {
            track(OOM, nullptr, size);
            reportOutOfMemoryToProfiler(size, live, SEGMENT, DEVICE);
            return nullptr;
        }
        pointer = segment + used;
        used += rounded(size);
        live += rounded(size);
        track(ALLOC, pointer, size);
        reportMemoryUsageToProfiler(pointer, rounded(size), live, SEGMENT, DEVICE);
        return pointer;
    }

    void release(void *pointer, size_t size) override
    {
        live -= rounded(size);
        track(FREE_REQUESTED, pointer, size);
        track(FREE_COMPLETED, pointer, size);
        reportMemoryUsageToProfiler(pointer, -int64_t(rounded(size)), live, SEGMENT, DEVICE);
    }

    void init(int) override
    {
    }

    void attachAllocatorTraceTracker(std::function<void(const TraceEntry &)> given) override
    {
#ifdef SILENT_TRACKER
        given = nullptr;
#endif
        tracker = given;
    }
};

static NativeCachingAllocator instance;

} // namespace Native

CUDAAllocator *allocator = &Native::instance;

} // namespace c10::cuda::CUDACachingAllocator
