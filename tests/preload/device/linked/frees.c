/* What each free waits for, what it takes, and what it refuses. */
#include "tests/preload/device/linked/support.h"

static void expect_free_to_wait_for(CUdeviceptr block, CUstream stream)
{
    struct stall held = stall(stream);

    stamp(block, SMALL, 1, stream);
    lift_soon(held);
    ok(cuMemFree(block));
    expect(is_lifted(held));
}

TEST(a_free_waits_for_non_blocking_streams)
{
    use_device(0);
    CUdeviceptr block = new_block(SMALL);
    expect(is_pooled(block) == under_library());
    expect_free_to_wait_for(block, new_stream());
}

TEST(a_free_waits_for_the_blocks_own_context_and_not_the_current_one)
{
    use_device(0);
    CUdeviceptr block = new_block(SMALL);
    CUstream stream = new_stream();
    struct stall held = stall(stream);
    CUcontext other = new_context(0), current;

    stamp(block, SMALL, 1, stream);
    lift_soon(held);
    ok(cuMemFree(block));
    expect(is_lifted(held));
    ok(cuCtxGetCurrent(&current));
    expect(current == other);
}

static CUstream stream_of_peer(CUcontext owner)
{
    int is_possible;

    use_second_device();
    ok(cuDeviceCanAccessPeer(&is_possible, 1, 0));
    if (!is_possible)
        skip("it needs peer access");
    ok(cuCtxEnablePeerAccess(owner, 0));
    CUstream stream = new_stream();
    ok(cuCtxSetCurrent(owner));
    return stream;
}

TEST(a_free_waits_for_peers, TWO_DEVICES)
{
    CUstream stream = stream_of_peer(use_device(0));

    expect_free_to_wait_for(new_block(SMALL), stream);
}

TEST(a_free_returns_the_error_of_the_work_that_it_waited_for, .library_only = true)
{
    use_device(0);
    CUdeviceptr block = new_block(SMALL);

    SIMULATOR(gpusim_fail_named)("cuCtxSynchronize", 1, CUDA_ERROR_LAUNCH_FAILED);
    refused(cuMemFree(block), LAUNCH_FAILED);
    expect(new_block(SMALL) != block);
}

static void expect_deferred_free_to_park(CUstream stream)
{
    CUdeviceptr block = new_block(2 * MIB);
    struct stall held = stall(stream);

    stamp(block, 2 * MIB, 1, stream);
    ok(cuMemFree(block));
    for (int i = 0; i < 40; i++)
        expect(!overlap(new_block(2 * MIB), block, 2 * MIB));
    lift(held);
    ok(cuStreamSynchronize(stream));

    bool is_reused = false;
    for (int i = 0; i < 40 && !is_reused; i++)
        is_reused = new_block(2 * MIB) == block;
    expect(is_reused);
}

TEST(a_deferred_free_returns_at_once_and_parks_the_block, "GPUPOOL_FREE=deferred",
     .library_only = true)
{
    use_device(0);
    expect_deferred_free_to_park(new_stream());
}

TEST(a_deferred_free_parks_the_block_until_peers_are_done, "GPUPOOL_FREE=deferred " TWO_DEVICES,
     .library_only = true)
{
    expect_deferred_free_to_park(stream_of_peer(use_device(0)));
}

TEST(a_synchronous_free_of_an_async_block_never_waits)
{
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = new_async_block(SMALL, stream);

    ok(cuStreamSynchronize(stream));
    struct stall held = stall(stream);
    ok(cuMemFree(block));
    lift(held);
    refused(cuMemFree(block), INVALID_VALUE);
}

TEST(a_synchronous_free_of_an_unused_async_block_keeps_the_last_owners_work_in_mind,
     .library_only = true)
{
    use_device(0);
    CUstream first = new_stream(), second = new_stream();
    struct trap trap = set_trap(new_async_block(SMALL, first), SMALL, first);

    expect(new_async_block(SMALL, first) == trap.block);
    ok(cuMemFree(trap.block));
    expect_safe_from(trap, new_async_block(SMALL, second), SMALL, second);
}

static void free_synchronous_block_in_stream(void)
{
    use_device(0);
    CUstream stream = new_stream();
    struct trap trap = set_trap(new_block(SMALL), SMALL, stream);

    expect_safe_from(trap, new_block(SMALL), SMALL, new_stream());
    if (under_library())
        expect(new_block(SMALL) == trap.block);
}

TEST(an_async_free_of_a_synchronous_block_is_stream_ordered)
{
    free_synchronous_block_in_stream();
}

TEST(an_async_free_of_a_synchronous_block_is_stream_ordered_in_an_arena, ARENA)
{
    free_synchronous_block_in_stream();
}

TEST(either_free_forwards_a_pointer_that_it_does_not_know)
{
    CUdeviceptr first, second;

    use_device(0);
    new_block(SMALL);
    ok(DRIVERS_OWN(cuMemAlloc_v2)(&first, SMALL));
    ok(DRIVERS_OWN(cuMemAllocAsync)(&second, SMALL, NULL));
    ok(cuMemFree(first));
    ok(cuMemFreeAsync(second, NULL));
    ok(cuCtxSynchronize());
    refused(DRIVERS_OWN(cuMemFree_v2)(first), INVALID_VALUE);
}

TEST(empty_requests_get_the_drivers_answers)
{
    CUdeviceptr block = 1, own_block = 1;

    use_device(0);
    refused(cuMemAlloc(&block, 0), INVALID_VALUE);
    refused(cuMemAlloc(NULL, SMALL), INVALID_VALUE);
    expect_that(cuMemAllocAsync(&block, 0, NULL), ==,
                DRIVERS_OWN(cuMemAllocAsync)(&own_block, 0, NULL));
    expect_that(block, ==, own_block);
    expect_that(cuMemFree(0), ==, DRIVERS_OWN(cuMemFree_v2)(0));
    expect_that(cuMemFreeAsync(0, NULL), ==, DRIVERS_OWN(cuMemFreeAsync)(0, NULL));
}

TEST(calls_without_a_context_get_the_drivers_codes)
{
    CUdeviceptr block;

    refused(cuMemAlloc(&block, SMALL), NOT_INITIALIZED);
    refused(cuMemAllocAsync(&block, SMALL, NULL), NOT_INITIALIZED);
    CUcontext context = use_device(0);
    CUdeviceptr held = new_block(SMALL);
    ok(cuMemFree(new_block(SMALL)));

    ok(cuCtxSetCurrent(NULL));
    refused(cuMemAlloc(&block, SMALL), INVALID_CONTEXT);
    refused(cuMemAllocAsync(&block, SMALL, NULL), INVALID_CONTEXT);
    refused(cuMemFreeAsync(held, NULL), INVALID_CONTEXT);
    ok(cuCtxSetCurrent(context));
    ok(cuMemFree(held));
}

TEST(interior_and_double_frees_are_refused_and_harm_no_neighbour)
{
    use_device(0);
    CUdeviceptr at_base = new_block(SMALL), neighbour = new_block(SMALL);

    stamp(neighbour, SMALL, 7, NULL);
    refused(cuMemFree(at_base + 512), INVALID_VALUE);
    refused(cuMemFreeAsync(at_base + 512, NULL), INVALID_VALUE);
    ok(cuMemFree(at_base));
    refused(cuMemFree(at_base), INVALID_VALUE);
    refused(cuMemFreeAsync(at_base, NULL), INVALID_VALUE);
    ok(cuCtxSynchronize());
    expect_stamp(neighbour, SMALL, 7);
}
