#include "tests/sim/tests/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void prove_library_was_used(void)
{
    fail_at(__FILE__, __LINE__, "--alone: these are tests of the simulator, not of the library");
}

CUcontext use_device(CUdevice device)
{
    CUcontext context;

    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&context, device));
    ok(cuCtxSetCurrent(context));
    return context;
}

CUdeviceptr new_block(size_t size)
{
    CUdeviceptr block;

    ok(cuMemAlloc(&block, size));
    return block;
}

CUstream new_stream(void)
{
    CUstream stream;

    ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

void follow(CUstream waiter, CUstream stream)
{
    CUevent event;

    ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    ok(cuEventRecord(event, stream));
    ok(cuStreamWaitEvent(waiter, event, 0));
    ok(cuEventDestroy(event));
}

uint32_t peek(CUdeviceptr address)
{
    return *(volatile uint32_t *)address;
}

pid_t spawn(int (*body)(uint64_t), uint64_t argument)
{
    pid_t child = fork();

    expect(child >= 0);
    if (child == 0)
        _exit(body(argument));
    return child;
}

int outcome_of(pid_t child)
{
    int status;

    expect(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int with_seed(uint64_t seed, int (*body)(uint64_t), uint64_t argument)
{
    char text[32];

    snprintf(text, sizeof text, "%llu", (unsigned long long)seed);
    setenv("GPUSIM_SEED", text, 1);
    return outcome_of(spawn(body, argument));
}
