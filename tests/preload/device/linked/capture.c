/* Graph capture: nothing that the library does may break one, or end up in one. */
#include <dlfcn.h>

#include "tests/preload/device/linked/support.h"

TEST(async_allocations_in_a_capture_become_graph_nodes)
{
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr result = new_block(SMALL);

    ok(cuMemFreeAsync(new_async_block(SMALL, stream), stream));
    begin_capture(stream);
    CUdeviceptr block = new_async_block(SMALL, stream);
    stamp(block, SMALL, 4, stream);
    ok(cuMemcpyDtoDAsync(result, block, SMALL, stream));
    ok(cuMemFreeAsync(block, stream));
    expect_that(end_and_launch(stream), ==, 5);
    expect_stamp(result, SMALL, 4);
}

/* Growth, events and queries: all that a miss on a second stream can lead to. A strict capture
 * bars these calls, unless the thread relaxes. */
static void churn(void *streams)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    ok(cuThreadExchangeStreamCaptureMode(&mode));
    for (size_t size = SMALL; size <= 2 * LARGE; size *= 4)
        for (int i = 0; i < 2; i++)
            ok(cuMemFreeAsync(new_async_block(size, ((CUstream *)streams)[i]),
                              ((CUstream *)streams)[i]));
    ok(cuThreadExchangeStreamCaptureMode(&mode));
}

TEST(allocating_on_other_streams_breaks_no_capture)
{
    use_device(0);
    CUstream captured = new_stream(), others[] = {new_stream(), new_stream()};
    CUdeviceptr block = new_block(SMALL);

    /* A free with no event, on the stream that is about to capture. */
    ok(cuMemFreeAsync(new_async_block(LARGE, captured), captured));
    begin_capture(captured);
    stamp(block, SMALL, 8, captured);
    churn(others);
    on_new_thread(churn, others);
    ok(cuStreamDestroy(others[0]));
    expect_that(end_and_launch(captured), ==, 2);
    expect_stamp(block, SMALL, 8);
}

TEST(a_stream_that_joins_a_capture_allocates_into_its_graph)
{
    use_device(0);
    CUstream origin = new_stream(), joiner = new_stream();

    ok(cuMemFreeAsync(new_async_block(SMALL, joiner), joiner));
    begin_capture(origin);
    follow(joiner, origin);
    ok(cuMemFreeAsync(new_async_block(SMALL, joiner), joiner));
    follow(origin, joiner);
    expect_that(end_and_launch(origin), ==, 2);
}

TEST(a_captured_free_of_a_block_from_outside_is_an_error)
{
    CUgraph graph;

    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = new_async_block(SMALL, stream);

    begin_capture(stream);
    refused(cuMemFreeAsync(block, stream), INVALID_VALUE);
    cuStreamEndCapture(stream, &graph);
    ok(cuMemFreeAsync(block, stream));
}

TEST(a_synchronous_allocation_is_refused_in_a_strict_capture_and_allowed_in_a_relaxed_one)
{
    CUdeviceptr block;
    CUgraph graph;

    use_device(0);
    CUstream stream = new_stream();
    ok(cuMemFree(new_block(SMALL)));
    begin_capture(stream);
    refused(cuMemAlloc(&block, SMALL), STREAM_CAPTURE_UNSUPPORTED);
    refused(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
    expect(is_pooled(new_block(SMALL)) == under_library());

    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    stamp(new_block(SMALL), SMALL, 1, stream);
    end_and_launch(stream);
}

static void free_block(void *block)
{
    ok(cuMemFree(*(CUdeviceptr *)block));
}

TEST(a_synchronous_free_during_a_capture_breaks_nothing)
{
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = new_block(SMALL), other = new_block(SMALL);

    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    stamp(other, SMALL, 1, stream);
    on_new_thread(free_block, &block);
    end_and_launch(stream);
}

TEST(a_block_freed_during_a_capture_is_parked_until_a_synchronisation, .library_only = true)
{
    use_device(0);
    CUstream stream = new_stream(), busy = new_stream();
    CUdeviceptr block = new_block(SMALL), other = new_block(SMALL);
    struct stall held = stall(busy);

    stamp(block, SMALL, 1, busy);
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    stamp(other, SMALL, 1, stream);
    ok(cuMemFree(block));
    end_and_launch(stream);
    expect(new_block(SMALL) != block);
    lift(held);
    ok(cuCtxSynchronize());
    expect(new_block(SMALL) == block);
}

TEST(a_free_in_a_context_that_has_joined_a_capture_breaks_nothing, TWO_DEVICES)
{
    use_second_device();
    CUstream joiner = new_stream();
    CUdeviceptr block = new_block(SMALL), other = new_block(SMALL);

    CUcontext first = use_device(0);
    CUstream origin = new_stream();
    ok(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
    follow(joiner, origin);
    use_device(1);
    stamp(other, SMALL, 1, joiner);
    ok(cuMemFree(block));
    follow(origin, joiner);
    ok(cuCtxSetCurrent(first));

    CUgraph graph;
    ok(cuStreamEndCapture(origin, &graph));
}

TEST(a_free_still_waits_while_an_unrelated_context_captures)
{
    use_device(0);
    CUstream captured = new_stream();

    ok(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
    new_context(0);
    CUdeviceptr block = new_block(SMALL);
    struct stall held = stall(new_stream());
    lift_soon(held);
    ok(cuMemFree(block));
    expect(is_lifted(held));
}

struct race {
    CUcontext context;
    bool is_over;
};

static void *allocate_and_free_until_over(void *argument)
{
    struct race *race = argument;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    ok(cuCtxSetCurrent(race->context));
    ok(cuThreadExchangeStreamCaptureMode(&mode));
    while (!load_acquire(&race->is_over))
        ok(cuMemFree(new_block(SMALL)));
    return NULL;
}

TEST(captures_that_begin_while_another_thread_frees_all_hold)
{
    struct race race = {use_device(0), false};
    CUstream stream = new_stream();
    pthread_t thread;

    ok(pthread_create(&thread, NULL, allocate_and_free_until_over, &race));
    for (int round = 0; round < 3000; round++) {
        CUgraph graph;

        begin_capture(stream);
        ok(cuStreamEndCapture(stream, &graph));
        ok(cuGraphDestroy(graph));
    }
    store_release(&race.is_over, true);
    ok(pthread_join(thread, NULL));
}

TEST(pooling_resumes_when_a_capturing_stream_is_destroyed)
{
    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    CUstream stream = new_stream();

    begin_capture(stream);
    ok(cuStreamDestroy(stream));
    expect(is_pooled(new_block(SMALL)) == under_library());
}

static uint64_t questions_about_streams(void)
{
    return SIMULATOR(gpusim_calls)("cuStreamGetCtx") + SIMULATOR(gpusim_calls)("cuStreamGetFlags") +
           SIMULATOR(gpusim_calls)("cuStreamGetGreenCtx");
}

TEST(a_stream_that_first_allocates_in_a_capture_is_asked_nothing)
{
    CUstream origin;

    use_device(0);
    ok(cuStreamCreate(&origin, CU_STREAM_DEFAULT));
    CUstream joiner = new_stream();
    begin_capture(origin);
    follow(joiner, origin);

    uint64_t before = questions_about_streams();
    ok(cuMemFreeAsync(new_async_block(SMALL, origin), origin));
    ok(cuMemFreeAsync(new_async_block(SMALL, joiner), joiner));
    follow(origin, joiner);
    expect_that(questions_about_streams(), ==, before);
    expect_that(end_and_launch(origin), ==, 4);
}

TEST(a_free_during_a_capture_for_graphics_breaks_nothing)
{
    CUresult (*begin)(CUstream, void *), (*end)(CUstream);

    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    *(void **)&begin = dlsym(RTLD_DEFAULT, "cuStreamBeginCaptureToCig");
    *(void **)&end = dlsym(RTLD_DEFAULT, "cuStreamEndCaptureToCig");
    CUstream stream = new_stream();
    CUdeviceptr block = new_block(SMALL);

    ok(begin(stream, NULL));
    ok(cuMemFree(block));
    ok(end(stream));
    expect(is_pooled(new_block(SMALL)) == under_library());
}

#define CACHED_BLOCKS 6
#define CACHED (100 * MIB)

/* Leaves most of a device of 1 GiB idle in the pool, which by then has learnt to keep it. */
static void leave_memory_idle(void)
{
    CUdeviceptr blocks[CACHED_BLOCKS];

    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = new_block(CACHED);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            ok(cuMemFree(blocks[i]));
    }
}

static CUstream begin_relaxed_capture(void)
{
    CUstream stream = new_stream();

    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    return stream;
}

TEST(idle_memory_serves_a_larger_request_during_a_capture, "GPUSIM_MEMORY=1G")
{
    leave_memory_idle();
    CUstream stream = begin_relaxed_capture();

    new_block(900 * MIB);
    end_and_launch(stream);
}

TEST(idle_memory_of_a_busy_context_serves_requests_during_a_capture, "GPUSIM_MEMORY=1G")
{
    leave_memory_idle();
    struct stall held = stall(new_stream());
    CUstream stream = begin_relaxed_capture();

    for (int i = 0; i < CACHED_BLOCKS - 1; i++)
        new_block(CACHED);
    new_block(free_bytes());
    lift(held);
    ok(cuStreamEndCapture(stream, &(CUgraph){0}));
}

TEST(an_arena_serves_requests_during_a_capture, "GPUSIM_MEMORY=1G GPUPOOL_FRACTION=0.9")
{
    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    new_block(SMALL);
    CUstream stream = begin_relaxed_capture();

    new_block(500 * MIB);
    end_and_launch(stream);
}
