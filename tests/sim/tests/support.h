/* What the simulator's own tests share. */
#ifndef GPUSIM_TESTS_SUPPORT_H
#define GPUSIM_TESTS_SUPPORT_H

#include "tests/preload/harness.h"
#include "tests/sim/gpusim.h"

#include <sys/types.h>

#define MIB ((size_t)1 << 20)
#define PAGE (2 * MIB)

#define ok(call) expect_that(call, ==, 0)
#define refused(call, error) expect_that(call, ==, CUDA_ERROR_##error)

/* Initialises the driver, and makes the device's primary context current. */
CUcontext use_device(CUdevice device);

CUdeviceptr new_block(size_t size);
CUstream new_stream(void); /* Non-blocking. */

/* Makes the later work of `waiter` follow what `stream` has now. */
void follow(CUstream waiter, CUstream stream);

/* The word at `address` as it is now, with no call that could make queued work run. */
uint32_t peek(CUdeviceptr address);

/* Runs `body` in a child, whose exit status is what it returns. */
pid_t spawn(int (*body)(uint64_t), uint64_t argument);

/* The exit status of `child`, or the negated number of the signal that ended it. */
int outcome_of(pid_t child);

/* The outcome of `body` in a new process with that GPUSIM_SEED. Call it before cuInit. */
int with_seed(uint64_t seed, int (*body)(uint64_t), uint64_t argument);

#endif
