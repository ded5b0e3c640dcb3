/* Fork and exit. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/preload/device/linked/support.h"

static int free_inherited(uint64_t block)
{
    CUdeviceptr other;

    expect(cuMemFree(block) != CUDA_SUCCESS);
    expect(cuMemAlloc(&other, SMALL) != CUDA_SUCCESS);
    exit(EXIT_SUCCESS);
}

TEST(a_forked_child_forgets_the_pools_and_frees_nothing)
{
    use_device(0);
    CUdeviceptr block = new_block(SMALL);

    stamp(block, SMALL, 3, NULL);
    ok(cuCtxSynchronize());
    ok(outcome_of(spawn(free_inherited, block)));
    expect_stamp(block, SMALL, 3);
    ok(cuMemFree(block));
}

static int allocate_in_child(uint64_t unused)
{
    (void)unused;
    use_device(0);
    return is_pooled(new_block(SMALL)) != under_library();
}

static int is_trace(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

TEST(a_child_has_pools_and_a_trace_of_its_own, "GPUPOOL_TRACE=@ GPUPOOL_TRACE_HOST=off")
{
    struct dirent **entries;

    ok(outcome_of(spawn(allocate_in_child, 0)));
    ok(allocate_in_child(0));
    expect_that(scandir(scratch_directory(), &entries, is_trace, NULL), ==,
                under_library() ? 2 : 0);
}

TEST(frees_after_the_driver_has_shut_down_get_its_code)
{
    use_device(0);
    CUdeviceptr block = new_block(SMALL), async_block = new_async_block(SMALL, NULL);

    SIMULATOR(gpusim_shut_down)();
    refused(cuMemFree(block), DEINITIALIZED);
    refused(cuMemFreeAsync(async_block, NULL), DEINITIALIZED);
    refused(cuMemAlloc(&block, SMALL), DEINITIALIZED);
    refused(cuDevicePrimaryCtxRelease(0), DEINITIALIZED);
}

static uint64_t calls_before_exit;

/* exit() flushes streams after it has run the destructors of every library. */
static ssize_t expect_no_more_calls(void *calls, const char *text, size_t size)
{
    (void)text;
    expect_that(((__typeof__(gpusim_calls) *)calls)(NULL), ==, calls_before_exit);
    return (ssize_t)size;
}

TEST(neither_start_up_nor_exit_calls_the_driver, .library_only = true)
{
    expect_that(SIMULATOR(gpusim_calls)(NULL), ==, 0);
    use_device(0);
    ok(cuMemFree(new_block(SMALL)));
    ok(cuMemFreeAsync(new_async_block(SMALL, NULL), NULL));
    calls_before_exit = SIMULATOR(gpusim_calls)(NULL);
    fputc('x', fopencookie(SIMULATOR(gpusim_calls), "w",
                           (cookie_io_functions_t){.write = expect_no_more_calls}));
}
