#include "tests/preload/gpu.h"

#include <sys/wait.h>
#include <unistd.h>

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
