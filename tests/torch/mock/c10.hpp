// As little of PyTorch as the library relies on, under the same names. Each macro that is tested
// here or in allocator.cpp makes one change that a later version might make.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#ifdef NO_PROFILER_HOOK
#define reportMemoryUsageToProfiler reportUsage
#define reportOutOfMemoryToProfiler reportFailure
#endif

namespace c10
{

struct Device {
    int8_t type, index;
};

void reportMemoryUsageToProfiler(void *pointer, int64_t size, size_t live, size_t reserved, Device);
void reportOutOfMemoryToProfiler(int64_t size, size_t live, size_t reserved, Device);
int countProfilerReports();

namespace cuda
{

int8_t device_count_ensure_non_zero();

namespace CUDACachingAllocator
{

enum Action {
#ifdef ACTION_ADDED_FIRST
    NOTE,
#endif
#ifdef ACTIONS_SWAPPED
    FREE_COMPLETED,
    FREE_REQUESTED,
    ALLOC,
#else
    ALLOC,
    FREE_REQUESTED,
    FREE_COMPLETED,
#endif
    SEGMENT_ALLOC,
    SEGMENT_FREE,
    SEGMENT_MAP,
    SEGMENT_UNMAP,
    SNAPSHOT,
    OOM,
};

struct TraceEntry {
    Action action;
    int8_t device;
#ifdef ADDRESS_MOVED
    uint64_t serial = 1;
#endif
    void *address;
    void *context[2];
    void *stream;
#ifdef SIZE_MOVED
    uint64_t microseconds = 86400123457;
#endif
#ifdef SIZE_MOVED_FOR_ANOTHER
    size_t capacity = size_t(1) << 40;
#endif
    size_t size;
    uint64_t pool[2];
};

struct CUDAAllocator {
    virtual void *allocate(size_t size) = 0;
    virtual void release(void *pointer, size_t size) = 0;
    virtual void init(int devices) = 0;
    virtual void attachAllocatorTraceTracker(std::function<void(const TraceEntry &)> tracker) = 0;
};

extern CUDAAllocator *allocator;

} // namespace CUDACachingAllocator
} // namespace cuda
} // namespace c10
