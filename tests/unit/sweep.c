#include "tests/unit/sweep.h"

#include <stdio.h>
#include <unistd.h>

struct sweep sweep;

void verify_at(int line, bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s, with %s and error %d from call %llu\n", line, what, sweep.mode,
            sweep.error, (unsigned long long)sweep.nth);
    _exit(1);
}

struct attempt attempt_begin(void)
{
    struct attempt attempt = {.was_pending = sweep.calls < sweep.nth};

    require_success(cuCtxGetCurrent(&attempt.context));
    attempt.calls = gpusim_calls(NULL);
    gpusim_fail_call(attempt.was_pending ? sweep.nth - sweep.calls : 0, sweep.error);
    return attempt;
}

bool attempt_end(int line, struct attempt attempt, CUresult result, CUresult expected)
{
    bool was_hit = attempt.was_pending && !gpusim_failure_pending();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUcontext context;

    gpusim_fail_call(0, CUDA_SUCCESS);
    sweep.calls += gpusim_calls(NULL) - attempt.calls;
    verify_at(line, result == expected || (was_hit && result == sweep.error), "a wrong result");
    require_success(cuCtxGetCurrent(&context));
    verify_at(line, context == attempt.context, "the context has changed");
    require_success(cuThreadExchangeStreamCaptureMode(&mode));
    verify_at(line, mode == CU_STREAM_CAPTURE_MODE_GLOBAL, "the capture mode has changed");

    /* Up to the failure, this run is like the last one. */
    const char *fault = sweep.calls >= sweep.nth ? devices_check() : NULL;
    verify_at(line, !fault, fault);
    return result != expected;
}

CUresult make_own_call(const struct call *call)
{
    const struct own_call *own = (const struct own_call *)call;
    CUresult (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) = own->function;

    return function(own->words[0], own->words[1], own->words[2], own->words[3], own->words[4]);
}
