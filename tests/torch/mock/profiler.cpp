// The mock's libc10.so.
#include "c10.hpp"

static int reports;

void c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device)
{
    reports++;
}

void c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, Device)
{
    reports++;
}

int c10::countProfilerReports()
{
    return reports;
}
