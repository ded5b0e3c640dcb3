/* The simulated NVML. */
#include "tests/sim/support.h"

#include <unistd.h>

#define INVALID_ARGUMENT 2
#define INSUFFICIENT_SIZE 7

struct memory {
    unsigned long long total, free, used;
};

struct process {
    unsigned pid;
    unsigned long long used;
};

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **device);
int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory);
int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, struct process *processes);

TEST(nvml_counts_devices_without_starting_the_driver, .environment = "GPUSIM_DEVICES=3")
{
    unsigned count;
    void *device;

    ok(nvmlInit_v2());
    ok(nvmlDeviceGetCount_v2(&count));
    expect_that(count, ==, 3);
    expect_that(nvmlDeviceGetHandleByIndex_v2(3, &device), ==, INVALID_ARGUMENT);
    expect_that(gpusim_calls(NULL), ==, 0);
}

TEST(nvml_reports_the_drivers_memory, .environment = "GPUSIM_DEVICES=2 GPUSIM_MEMORY=3G")
{
    char bus_id[32];
    void *device;
    struct memory memory;
    struct process process;
    unsigned count = 0;

    use_device(1);
    new_block(5 * PAGE);
    ok(cuDeviceGetPCIBusId(bus_id, sizeof bus_id, 1));
    ok(nvmlInit_v2());
    ok(nvmlDeviceGetHandleByPciBusId_v2(bus_id, &device));
    ok(nvmlDeviceGetMemoryInfo(device, &memory));
    expect(memory.total == 3 * GIB && memory.used == 5 * PAGE);
    expect_that(memory.free, ==, memory.total - memory.used);

    expect_that(nvmlDeviceGetComputeRunningProcesses(device, &count, NULL), ==, INSUFFICIENT_SIZE);
    ok(nvmlDeviceGetComputeRunningProcesses(device, &count, &process));
    expect(count == 1 && process.pid == (unsigned)getpid() && process.used == 5 * PAGE);
}
