/* Stream order: nobody gets a block while the work before its free can still touch it. */
#include "tests/preload/device/linked/support.h"

TEST(a_stream_reuses_its_own_block_at_once, .library_only = true)
{
    use_device(0);
    CUstream stream = new_stream();
    struct trap trap = set_trap(new_async_block(SMALL, stream), SMALL, stream);

    expect(new_async_block(SMALL, stream) == trap.block);
    expect_safe_from(trap, trap.block, SMALL, stream);
}

static void pass_between_streams(size_t size)
{
    use_device(0);
    CUstream first = new_stream(), second = new_stream();
    struct trap trap = set_trap(new_async_block(size, first), size, first);

    expect_safe_from(trap, new_async_block(size, second), size, second);
}

TEST(another_stream_never_gets_a_block_early)
{
    pass_between_streams(SMALL);
    pass_between_streams(LARGE);
}

TEST(another_stream_never_gets_a_block_early_in_an_arena, ARENA)
{
    pass_between_streams(SMALL);
    pass_between_streams(60 * MIB);
}

/* One chunk holds two halves, which are freed on different streams and taken whole by a third. */
static void merge_across_streams(size_t half)
{
    use_device(0);
    CUstream first = new_stream(), second = new_stream(), third = new_stream();

    ok(cuMemFreeAsync(new_async_block(512, third), third));
    CUdeviceptr whole = new_async_block(2 * half, second);
    ok(cuMemFreeAsync(whole, second));
    ok(cuCtxSynchronize());
    CUdeviceptr left = new_async_block(half, first), right = new_async_block(half, second);
    struct trap trap = set_trap(left, half, first);
    ok(cuMemFreeAsync(right, second));

    CUdeviceptr merged = new_async_block(2 * half, third);
    expect(!under_library() || overlap(merged, trap.block, half));
    expect_safe_from(trap, merged, 2 * half, third);
}

TEST(a_merged_block_keeps_the_obligations_of_both_halves, "GPUPOOL_KEEP=all")
{
    merge_across_streams(LARGE);
}

TEST(a_merged_block_keeps_the_obligations_of_both_halves_in_an_arena, ARENA)
{
    merge_across_streams(30 * MIB);
}

TEST(a_synchronous_allocation_takes_nothing_that_is_pending, ARENA)
{
    use_device(0);
    CUstream stream = new_stream();
    struct trap trap = set_trap(new_async_block(60 * MIB, stream), 60 * MIB, stream);

    expect_safe_from(trap, new_block(60 * MIB), 60 * MIB, new_stream());
}

/* The first stream can't go on until the second does. An event recorded on it now would hold the
 * second up for ever. */
TEST(a_stream_never_waits_for_work_queued_after_the_free)
{
    use_device(0);
    CUstream first = new_stream(), second = new_stream();

    ok(cuMemFreeAsync(new_async_block(LARGE, first), first));
    struct stall held = stall(first);
    stamp(new_async_block(LARGE, second), LARGE, 1, second);
    ok(cuStreamSynchronize(second));
    lift(held);
}

TEST(a_synchronisation_clears_only_its_own_streams_frees)
{
    use_device(0);
    CUstream first = new_stream(), second = new_stream();
    struct trap trap = set_trap(new_async_block(SMALL, first), SMALL, first);

    ok(cuStreamSynchronize(second));
    expect_safe_from(trap, new_async_block(SMALL, second), SMALL, second);
}

static void *synchronize(void *stream)
{
    ok(cuStreamSynchronize(stream));
    return NULL;
}

TEST(a_synchronisation_clears_only_the_frees_before_it, .library_only = true)
{
    use_device(0);
    CUstream first = new_stream(), second = new_stream();
    CUdeviceptr block = new_async_block(SMALL, first);
    struct stall earlier = stall(first);
    uint64_t calls = SIMULATOR(gpusim_calls)("cuStreamSynchronize");
    pthread_t thread;

    ok(pthread_create(&thread, NULL, synchronize, first));
    while (SIMULATOR(gpusim_calls)("cuStreamSynchronize") == calls)
        sched_yield();
    struct trap trap = set_trap(block, SMALL, first);
    lift(earlier);
    ok(pthread_join(thread, NULL));
    expect_safe_from(trap, new_async_block(SMALL, second), SMALL, second);
}

TEST(a_destroyed_streams_frees_stay_pending_though_its_handle_is_reused)
{
    use_device(0);
    CUstream doomed = new_stream();
    struct trap trap = set_trap(new_async_block(LARGE, doomed), LARGE, doomed);

    ok(cuStreamDestroy(doomed));
    CUstream heir = new_stream();
    ok(cuStreamSynchronize(heir));
    expect_safe_from(trap, new_async_block(LARGE, heir), LARGE, heir);
}

TEST(destroying_a_default_stream_is_refused_and_harms_no_other)
{
    const CUstream defaults[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

    use_device(0);
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        CUstream gone = new_stream();

        ok(cuMemFreeAsync(new_async_block(SMALL, gone), gone));
        ok(cuStreamSynchronize(gone));
        ok(cuStreamDestroy(gone));
        if (defaults[i])
            ok(cuMemFreeAsync(new_async_block(SMALL, defaults[i]), defaults[i]));
        expect(cuStreamDestroy(defaults[i]) != CUDA_SUCCESS);
        pass_between_streams(SMALL);
    }
}

TEST(short_lived_streams_leave_no_memory_behind)
{
    use_device(0);
    size_t before = driver_free_bytes();

    for (int i = 0; i < 2000; i++) {
        CUstream stream = new_stream();
        CUdeviceptr block = new_async_block(4 * MIB, stream);

        stamp(block, 4 * MIB, 1, stream);
        ok(cuMemFreeAsync(block, stream));
        ok(cuStreamDestroy(stream));
        if (i % 8 == 0)
            ok(cuStreamSynchronize(NULL));
    }
    ok(cuCtxSynchronize());
    expect_that(before - driver_free_bytes(), <=, 256 * MIB);
}

TEST(stream_zero_is_per_thread_in_ptsz_calls_and_legacy_in_others)
{
    CUdeviceptr block;

    needs_chunks("it knows where chunks place blocks");
    use_device(0);
    ok(cuMemAllocAsync_ptsz(&block, SMALL, NULL));
    struct stall held = stall(CU_STREAM_PER_THREAD);
    ok(cuMemFreeAsync_ptsz(block, NULL));
    if (under_library()) {
        expect(new_async_block(SMALL, NULL) != block);
        expect(new_async_block(SMALL, CU_STREAM_LEGACY) != block);
        expect(new_async_block(SMALL, CU_STREAM_PER_THREAD) == block);
    }
    lift(held);
    ok(cuStreamSynchronize_ptsz(NULL));

    block = new_async_block(SMALL, NULL);
    ok(cuMemFreeAsync(block, CU_STREAM_LEGACY));
    expect(!under_library() || new_async_block(SMALL, NULL) == block);
}

static void set_trap_on_own_stream(void *trap)
{
    *(struct trap *)trap =
        set_trap(new_async_block(LARGE, CU_STREAM_PER_THREAD), LARGE, CU_STREAM_PER_THREAD);
}

static void allocate_on_own_stream(void *trap)
{
    ok(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    CUdeviceptr block = new_async_block(LARGE, CU_STREAM_PER_THREAD);
    expect(!under_library() || block == ((struct trap *)trap)->block);
    expect_safe_from(*(struct trap *)trap, block, LARGE, CU_STREAM_PER_THREAD);
}

TEST(each_thread_has_a_per_thread_stream_of_its_own)
{
    struct trap trap;

    use_device(0);
    set_trap_on_own_stream(&trap);
    on_new_thread(allocate_on_own_stream, &trap);
}

TEST(a_per_thread_streams_frees_outlive_its_thread)
{
    struct trap trap;

    use_device(0);
    (void)SIMULATOR(gpusim_calls); /* a real driver may hold the thread until its stream is idle */
    on_new_thread(set_trap_on_own_stream, &trap);
    on_new_thread(allocate_on_own_stream, &trap);
}

TEST(each_context_has_a_legacy_stream_of_its_own)
{
    use_device(0);
    struct trap trap = set_trap(new_async_block(SMALL, NULL), SMALL, NULL);

    new_context(0);
    ok(cuStreamSynchronize(NULL));
    expect_safe_from(trap, new_async_block(SMALL, NULL), SMALL, NULL);
}

static CUstream new_blocking_stream(void)
{
    CUstream stream;

    ok(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    return stream;
}

TEST(a_free_on_the_legacy_stream_orders_the_blocking_streams)
{
    use_device(0);
    CUstream first = new_blocking_stream(), second = new_blocking_stream();
    struct trap trap = {new_async_block(SMALL, NULL), SMALL, stall(first)};

    stamp(trap.block, SMALL, 1, first);
    ok(cuMemFreeAsync(trap.block, NULL));
    expect_safe_from(trap, new_async_block(SMALL, NULL), SMALL, second);
}

TEST(a_free_on_a_blocking_stream_comes_after_the_legacy_streams_work)
{
    use_device(0);
    CUstream blocking = new_blocking_stream();
    CUdeviceptr block = new_async_block(SMALL, blocking);
    struct stall held = stall(NULL);

    stamp(block, SMALL, 1, NULL);
    ok(cuMemFreeAsync(block, blocking));
    expect(!let_run(blocking));
    lift_soon(held);
    ok(cuStreamSynchronize(blocking));
    expect(is_lifted(held));
}

static void allocate_and_free_on_own_stream(void *unused)
{
    (void)unused;
    ok(cuMemFreeAsync(new_async_block(16, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD));
}

TEST(threads_that_come_and_go_leave_no_records_behind)
{
    size_t before = 0;

    use_device(0);
    for (int thread = 0; thread < 3000; thread++) {
        before = thread == 2000 ? resident_bytes() : before;
        on_new_thread(allocate_and_free_on_own_stream, NULL);
    }
    expect_that(resident_bytes(), <, before + 6 * MIB);
}

static bool does_a_legacy_free_cost_an_event(void)
{
    uint64_t before = SIMULATOR(gpusim_calls)("cuEventRecord");

    ok(cuMemFreeAsync(new_async_block(SMALL, NULL), NULL));
    return SIMULATOR(gpusim_calls)("cuEventRecord") > before;
}

TEST(blocking_streams_cost_events_only_until_they_and_their_work_are_gone, .library_only = true)
{
    use_device(0);
    CUstream idle = new_blocking_stream(), busy = new_blocking_stream();

    expect(does_a_legacy_free_cost_an_event());
    ok(cuCtxSynchronize());
    ok(cuStreamDestroy(idle));
    expect(!does_a_legacy_free_cost_an_event());

    struct stall held = stall(busy);
    ok(cuStreamDestroy(busy));
    expect(does_a_legacy_free_cost_an_event());
    lift(held);
    ok(cuCtxSynchronize());
    expect(!does_a_legacy_free_cost_an_event());
}

static void use_per_thread_stream_in_own_context(void *unused)
{
    CUcontext context = new_context(0);

    (void)unused;
    ok(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    ok(cuCtxDestroy(context));
}

TEST(a_thread_that_outlives_its_context_costs_no_events, .library_only = true)
{
    use_device(0);
    on_new_thread(use_per_thread_stream_in_own_context, NULL);
    expect(!does_a_legacy_free_cost_an_event());
}

TEST(blocking_streams_cost_no_events_after_their_green_context, .library_only = true)
{
    CUcontext context, primary = use_device(0);

    (void)SIMULATOR(gpusim_calls);
    CUgreenCtx green = new_green_context(&context);
    ok(cuCtxSetCurrent(context));
    CUstream stream = new_blocking_stream();
    struct stall held = stall(stream);
    ok(cuStreamDestroy(stream));
    lift(held);
    ok(cuCtxSetCurrent(primary));
    ok(cuGreenCtxDestroy(green));
    expect(!does_a_legacy_free_cost_an_event());
}
