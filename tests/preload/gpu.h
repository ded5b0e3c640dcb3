/* First steps for any test program that is linked to a driver, simulated or real. */
#ifndef TESTS_PRELOAD_GPU_H
#define TESTS_PRELOAD_GPU_H

#include <cuda.h>
#include <sys/types.h>

#include "base/size.h"
#include "tests/preload/harness.h"

#define ok(call) expect_that(call, ==, 0)
#define refused(call, error) expect_that(call, ==, CUDA_ERROR_##error)

/* Initialises the driver, and makes the device's primary context current. */
CUcontext use_device(CUdevice device);

CUdeviceptr new_block(size_t size);
CUstream new_stream(void); /* Non-blocking. */

/* Makes the later work of `waiter` follow what `stream` has now. */
void follow(CUstream waiter, CUstream stream);

/* Runs `body` in a child, whose exit status is what it returns. */
pid_t spawn(int (*body)(uint64_t), uint64_t argument);

/* The exit status of `child`, or the negated number of the signal that ended it. */
int outcome_of(pid_t child);

#endif
