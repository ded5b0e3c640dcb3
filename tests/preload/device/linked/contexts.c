/* Several devices and contexts, and what ends with a context. */
#include <unistd.h>

#include "tests/preload/device/linked/support.h"

TEST(an_async_allocation_belongs_to_the_streams_device, TWO_DEVICES)
{
    use_second_device();
    CUstream stream = new_stream();

    use_device(0);
    ok(cuMemFreeAsync(new_async_block(SMALL, NULL), NULL));
    CUdeviceptr block = new_async_block(SMALL, stream);
    expect_that(device_of(block), ==, 1);
    expect(is_pooled(block) == under_library());
    expect_that(device_of(new_block(SMALL)), ==, 0);
    ok(cuMemFreeAsync(block, stream));
    expect_that(device_of(new_async_block(SMALL, NULL)), ==, 0);
}

TEST(a_block_freed_on_another_devices_stream_waits_for_that_stream, TWO_DEVICES)
{
    use_second_device();
    CUstream foreign = new_stream();
    struct stall held = stall(foreign);

    use_device(0);
    CUdeviceptr block = new_async_block(LARGE, NULL);
    ok(cuCtxSynchronize());
    ok(cuMemFreeAsync(block, foreign));
    ok(cuCtxSynchronize());
    expect_that(device_of(new_async_block(LARGE, foreign)), ==, 1);
    expect(!under_library() || new_async_block(LARGE, NULL) != block);
    lift(held);
    ok(cuStreamSynchronize(foreign));
}

TEST(contexts_of_one_device_keep_their_own_blocks_and_events)
{
    CUcontext first = use_device(0);
    CUstream first_stream = new_stream();

    ok(cuMemFree(new_block(SMALL)));
    CUcontext second = new_context(0), owner;
    CUstream second_stream = new_stream();
    ok(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, new_block(SMALL)));
    expect(owner == second);

    ok(cuMemFreeAsync(new_async_block(SMALL, second_stream), second_stream));
    struct trap trap = set_trap(new_async_block(LARGE, first_stream), LARGE, first_stream);
    CUdeviceptr block = new_async_block(LARGE, second_stream);
    expect(!under_library() || block == trap.block);
    ok(cuCtxSetCurrent(first));
    expect_safe_from(trap, block, LARGE, second_stream);
}

TEST(allocations_in_a_green_context_are_forwarded, "GPUSIM_DRIVER_VERSION=12080")
{
    CUcontext context, primary = use_device(0);
    CUstream stream;

    CUdeviceptr pooled = new_async_block(SMALL, NULL);
    ok(cuCtxSynchronize());
    CUgreenCtx green = new_green_context(&context);
    ok(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    ok(cuCtxSetCurrent(context));

    CUdeviceptr block = new_block(SMALL);
    expect(!is_pooled(block));
    expect(!is_pooled(new_async_block(SMALL, stream)));
    ok(cuMemFreeAsync(pooled, stream));
    ok(cuCtxSetCurrent(primary));
    ok(cuStreamDestroy(stream));
    ok(cuGreenCtxDestroy(green));
    ok(cuMemFree(block));
    new_async_block(SMALL, new_stream());
    new_async_block(LARGE, new_stream());
}

/* Leaves live blocks, idle chunks, pending frees and events in the current context; ends it; and
 * checks what is left in the next. */
static void end_context(CUcontext context, CUcontext (*end_and_restart)(CUcontext))
{
    for (int round = 0; round < 3; round++) {
        CUstream first = new_stream(), second = new_stream();
        CUdeviceptr doomed = new_block(SMALL), survivor = new_async_block(SMALL, first);

        stamp(survivor, SMALL, 5, first);
        ok(cuStreamSynchronize(first));
        ok(cuMemFree(new_block(8 * MIB)));
        ok(cuMemFreeAsync(new_async_block(8 * MIB, second), second));
        ok(cuMemFreeAsync(new_block(SMALL), first));

        context = end_and_restart(context);
        refused(cuMemFree(doomed), INVALID_VALUE);
        expect_stamp(survivor, SMALL, 5);

        CUdeviceptr fresh = new_block(SMALL), reused = new_async_block(8 * MIB, new_stream());
        expect(is_pooled(fresh) == under_library());
        stamp(fresh, SMALL, 6, NULL);
        expect_stamp(fresh, SMALL, 6);
        ok(cuCtxSynchronize());
        ok(cuMemFree(reused));
        ok(cuMemFree(survivor));
    }
}

static CUcontext destroy(CUcontext context)
{
    ok(cuCtxDestroy(context));
    return new_context(0);
}

static CUcontext detach(CUcontext context)
{
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    CUcontext attached;
    CUdeviceptr block = new_block(SMALL);

    ok(cuCtxAttach(&attached, 0));
    ok(cuCtxDetach(context));
    ok(cuMemFree(block));
    ok(cuCtxDetach(context));
    return new_context(0);
}

static CUcontext reset(CUcontext context)
{
    (void)context;
    ok(cuDevicePrimaryCtxReset(0));
    return use_device(0);
}

static CUcontext release(CUcontext context)
{
    unsigned flags;
    int is_active;

    (void)context;
    ok(cuDevicePrimaryCtxRelease(0));
    ok(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    expect(!is_active);
    return use_device(0);
}

TEST(destroying_a_context_frees_its_synchronous_memory_and_spares_async_memory)
{
    end_context(new_context(0), destroy);
}

TEST(the_last_detach_does_the_same)
{
    end_context(new_context(0), detach);
}

TEST(a_reset_does_the_same)
{
    end_context(use_device(0), reset);
}

TEST(the_last_primary_release_does_the_same)
{
    end_context(use_device(0), release);
}

TEST(a_primary_release_that_is_not_the_last_frees_nothing)
{
    CUcontext context = use_device(0);
    CUdeviceptr block = new_block(SMALL);

    ok(DRIVERS_OWN(cuDevicePrimaryCtxRetain)(&context, 0));
    stamp(block, SMALL, 3, NULL);
    ok(cuDevicePrimaryCtxRelease(0));
    expect_stamp(block, SMALL, 3);
    expect(new_block(SMALL) != block);
    ok(cuMemFree(block));
}

TEST(the_last_primary_release_is_noticed_whatever_we_counted)
{
    use_device(0);
    use_device(0);
    CUdeviceptr block = new_block(SMALL);

    ok(DRIVERS_OWN(cuDevicePrimaryCtxRelease_v2)(0));
    release(NULL);
    refused(cuMemFree(block), INVALID_VALUE);
}

TEST(a_reset_gives_idle_async_memory_back)
{
    use_device(0);
    ok(cuMemFreeAsync(new_async_block(8 * MIB, NULL), NULL));
    reset(NULL);
    ok(cuCtxSynchronize());
    expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 0);
}

TEST(async_blocks_die_with_an_arenas_context_and_a_warning_says_so, ARENA, .library_only = true,
     .says = "took live cudaMallocAsync blocks with it", .lines = 1)
{
    needs_chunks("a range outlives contexts");
    use_device(0);
    CUdeviceptr block = new_async_block(SMALL, NULL);

    reset(NULL);
    refused(cuMemFree(block), INVALID_VALUE);
}

static void *destroy_context(void *context)
{
    ok(cuCtxDestroy(context));
    return NULL;
}

TEST(a_context_that_is_slow_to_end_holds_up_no_other)
{
    CUcontext busy = new_context(0);
    pthread_t thread;

    (void)SIMULATOR(gpusim_calls);
    new_block(SMALL);
    struct stall held = stall(new_stream());
    ok(pthread_create(&thread, NULL, destroy_context, busy));
    usleep(50000);
    use_device(0);
    new_async_block(LARGE, new_stream());
    lift(held);
    ok(pthread_join(thread, NULL));
}

static void *free_block(void *block)
{
    use_device(0);
    ok(cuMemFree(*(CUdeviceptr *)block));
    return NULL;
}

TEST(a_free_that_waits_holds_up_neither_a_capture_nor_the_end_of_another_context)
{
    pthread_t thread;
    CUgraph graph;

    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    CUdeviceptr block = new_block(SMALL);
    struct stall held = stall(new_stream());
    ok(pthread_create(&thread, NULL, free_block, &block));
    usleep(50000);

    CUcontext other = new_context(0);
    CUstream stream = new_stream();
    new_block(SMALL);
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    ok(cuStreamEndCapture(stream, &graph));
    ok(cuCtxDestroy(other));
    lift(held);
    ok(pthread_join(thread, NULL));
}
