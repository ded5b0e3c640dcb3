/* Ordering: streams, events, host functions and captures. */
#include "tests/sim/support.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define THREADS 4
#define TRIPS 300

static CUdeviceptr new_zero_word(void)
{
    CUdeviceptr word = new_block(4);

    ok(cuMemsetD32(word, 0, 1));
    ok(cuCtxSynchronize());
    return word;
}

TEST(work_runs_only_when_something_needs_it)
{
    use_device(0);
    CUdeviceptr word = new_zero_word();
    CUstream stream = new_stream();
    CUevent event;

    ok(cuEventCreate(&event, 0));
    ok(cuMemsetD32Async(word, 1, 1, stream));
    ok(cuEventRecord(event, stream));
    ok(cuMemsetD32Async(word, 2, 1, stream));
    refused(cuEventQuery(event), NOT_READY);
    expect_that(peek(word), ==, 0);
    ok(cuEventSynchronize(event));
    expect_that(peek(word), ==, 1);
    ok(cuStreamSynchronize(stream));
    expect_that(peek(word), ==, 2);
}

TEST(the_legacy_stream_waits_for_blocking_streams_only)
{
    use_device(0);
    CUdeviceptr words[] = {new_zero_word(), new_zero_word(), new_zero_word()};
    CUstream blocking;

    ok(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    ok(cuMemsetD32Async(words[0], 1, 1, blocking));
    ok(cuMemsetD32Async(words[1], 1, 1, CU_STREAM_PER_THREAD));
    ok(cuMemsetD32Async(words[2], 1, 1, new_stream()));
    ok(cuStreamSynchronize(NULL));
    expect(peek(words[0]) == 1 && peek(words[1]) == 1 && peek(words[2]) == 0);
}

static void *note_per_thread_id(void *id)
{
    use_device(0);
    ok(cuStreamGetId(CU_STREAM_PER_THREAD, id));
    return NULL;
}

TEST(stream_zero_depends_on_the_variant_and_the_thread)
{
    unsigned long long zero, legacy, per_thread, own, other;
    __typeof__(cuStreamGetId) *get_id_ptsz;
    pthread_t thread;

    note_per_thread_id(&own);
    ok(cuGetProcAddress("cuStreamGetId", (void **)&get_id_ptsz, 12000,
                        CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    ok(cuStreamGetId(NULL, &zero));
    ok(cuStreamGetId(CU_STREAM_LEGACY, &legacy));
    ok(get_id_ptsz(NULL, &per_thread));
    ok(pthread_create(&thread, NULL, note_per_thread_id, &other));
    ok(pthread_join(thread, NULL));
    expect(zero == legacy && per_thread == own && own != legacy && other != own);
}

TEST(a_destroyed_stream_keeps_its_work_and_loses_its_handle)
{
    use_device(0);
    CUdeviceptr word = new_zero_word();
    CUstream stream = new_stream();
    unsigned long long old_id, new_id;

    ok(cuStreamGetId(stream, &old_id));
    ok(cuMemsetD32Async(word, 1, 1, stream));
    ok(cuStreamDestroy(stream));
    refused(cuStreamQuery(stream), INVALID_HANDLE);
    expect_that(gpusim_violations(), ==, 1);

    expect(new_stream() == stream);
    ok(cuStreamGetId(stream, &new_id));
    expect(new_id != old_id);
    ok(cuStreamSynchronize(stream));
    expect_that(peek(word), ==, 0);
    ok(cuCtxSynchronize());
    expect_that(peek(word), ==, 1);
}

TEST(a_wait_for_a_value_stalls_a_stream_and_its_followers)
{
    use_device(0);
    CUdeviceptr gate = new_zero_word();
    CUstream stalled = new_stream(), follower = new_stream();

    ok(cuStreamWaitValue32(stalled, gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    follow(follower, stalled);
    for (int i = 0; i < 1000; i++)
        refused(cuStreamQuery(follower), NOT_READY);
    ok(cuStreamWriteValue32(new_stream(), gate, 1, 0));
    ok(cuStreamSynchronize(follower));
}

static void try_the_driver(void *result)
{
    atomic_store((_Atomic int *)result, cuCtxSynchronize());
}

TEST(a_host_function_runs_unasked_and_may_not_call_the_driver)
{
    _Atomic int result = -1;

    use_device(0);
    ok(cuLaunchHostFunc(new_stream(), try_the_driver, &result));
    while (result < 0)
        sched_yield();
    refused(result, NOT_PERMITTED);
}

TEST(a_pageable_source_may_change_once_the_call_returns)
{
    uint32_t value = 7;

    use_device(0);
    CUdeviceptr word = new_zero_word();
    ok(cuMemcpyHtoDAsync(word, &value, sizeof value, NULL));
    value = 8;
    ok(cuMemcpyDtoH(&value, word, sizeof value));
    expect_that(value, ==, 7);
}

static void *make_trips(void *mark)
{
    use_device(0);
    CUstream up = new_stream(), down = new_stream();
    for (uint32_t trip = 0; trip < TRIPS; trip++) {
        uint32_t sent = *(uint32_t *)mark + trip, received;
        CUdeviceptr block;

        ok(cuMemAllocAsync(&block, 4096, up));
        ok(cuMemsetD32Async(block, sent, 1024, up));
        follow(down, up);
        ok(cuMemcpyDtoHAsync(&received, block + 4092, sizeof received, down));
        ok(cuMemFreeAsync(block, down));
        expect_that(received, ==, sent);
    }
    return NULL;
}

TEST(threads_share_a_device_and_give_everything_back)
{
    pthread_t threads[THREADS];
    uint32_t marks[THREADS];

    use_device(0);
    for (uint32_t i = 0; i < THREADS; i++) {
        marks[i] = i * TRIPS;
        ok(pthread_create(&threads[i], NULL, make_trips, &marks[i]));
    }
    for (uint32_t i = 0; i < THREADS; i++)
        ok(pthread_join(threads[i], NULL));
    ok(cuCtxSynchronize());
    expect(gpusim_used_bytes(0) == 0 && gpusim_violations() == 0);
}

TEST(a_captured_graph_allocates_at_each_launch)
{
    use_device(0);
    CUdeviceptr word = new_zero_word(), scratch;
    CUstream origin = new_stream(), branch = new_stream();
    CUgraph graph;
    CUgraphExec executable;

    ok(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ok(cuMemAllocAsync(&scratch, 3 * PAGE, origin));
    follow(branch, origin);
    ok(cuMemsetD32Async(scratch, 5, 1, branch));
    ok(cuMemcpyDtoDAsync(word, scratch, 4, branch));
    follow(origin, branch);
    ok(cuMemFreeAsync(scratch, origin));
    refused(cuMemFreeAsync(word, origin), INVALID_VALUE);
    ok(cuStreamEndCapture(origin, &graph));
    ok(cuGraphInstantiate(&executable, graph, 0));

    size_t before = gpusim_used_bytes(0);
    for (int launch = 0; launch < 2; launch++) {
        ok(cuMemsetD32Async(word, 0, 1, origin));
        ok(cuGraphLaunch(executable, origin));
        ok(cuStreamSynchronize(origin));
        expect_that(peek(word), ==, 5);
        expect_that(gpusim_used_bytes(0), ==, before + 3 * PAGE);
    }
    ok(cuDeviceGraphMemTrim(0));
    expect_that(gpusim_used_bytes(0), ==, before);
}

#define expect_to_break_capture(stream, call, error)                             \
    do {                                                                         \
        CUgraph graph;                                                           \
        ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));         \
        refused(call, error);                                                    \
        refused(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED); \
    } while (0)

TEST(the_calls_that_an_allocator_makes_break_a_capture)
{
    CUcontext context = use_device(0);
    CUdeviceptr block = new_block(4), other;
    CUstream stream;
    CUevent event;

    ok(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    ok(cuEventCreate(&event, 0));
    ok(cuEventRecord(event, stream));
    expect_to_break_capture(stream, cuMemAlloc(&other, 1), STREAM_CAPTURE_UNSUPPORTED);
    expect_to_break_capture(stream, cuMemFree(block), STREAM_CAPTURE_UNSUPPORTED);
    expect_to_break_capture(stream, cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    expect_to_break_capture(stream, cuEventQuery(event), STREAM_CAPTURE_UNSUPPORTED);
    expect_to_break_capture(stream, cuCtxRecordEvent(context, event), STREAM_CAPTURE_UNSUPPORTED);
    expect_to_break_capture(stream, cuEventRecord(event, NULL), STREAM_CAPTURE_IMPLICIT);
    expect_to_break_capture(stream, cuStreamWaitEvent(stream, event, 0), STREAM_CAPTURE_ISOLATION);
}

TEST(a_relaxed_thread_may_allocate_during_a_capture)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUgraph graph;

    use_device(0);
    CUstream stream = new_stream();
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ok(cuThreadExchangeStreamCaptureMode(&mode));
    new_block(1);
    ok(cuStreamEndCapture(stream, &graph));
}

TEST(a_capture_must_join_its_branches)
{
    CUgraph graph;

    use_device(0);
    CUdeviceptr word = new_block(4);
    CUstream origin = new_stream(), branch = new_stream();
    ok(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    follow(branch, origin);
    ok(cuMemsetD32Async(word, 1, 1, branch));
    refused(cuStreamEndCapture(origin, &graph), STREAM_CAPTURE_UNJOINED);
}

TEST(questions_and_calls_on_other_streams_break_a_strict_capture)
{
    CUmemoryPool pool;
    CUdeviceptr block;
    cuuint64_t value = 0;

    use_device(0);
    CUstream stream = new_stream(), other = new_stream();
    ok(cuDeviceGetDefaultMemPool(&pool, 0));
    ok(cuMemAllocAsync(&block, 4, other));
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    refused(cuStreamGetId(stream, &(unsigned long long){0}), STREAM_CAPTURE_UNSUPPORTED);
    refused(cuStreamGetDevice(stream, &(CUdevice){0}), STREAM_CAPTURE_UNSUPPORTED);
    refused(cuStreamGetFlags(stream, &(unsigned){0}), STREAM_CAPTURE_UNSUPPORTED);
    refused(cuMemAllocAsync(&block, 4, other), STREAM_CAPTURE_UNSUPPORTED);
    refused(cuMemFreeAsync(block, other), STREAM_CAPTURE_UNSUPPORTED);
    refused(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value),
            STREAM_CAPTURE_UNSUPPORTED);
    refused(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &value),
            STREAM_CAPTURE_UNSUPPORTED);
    refused(cuStreamEndCapture(stream, &(CUgraph){0}), STREAM_CAPTURE_INVALIDATED);
}

TEST(naming_a_context_that_was_reset_is_a_violation)
{
    CUcontext context = use_device(0);

    ok(cuDevicePrimaryCtxReset(0));
    refused(cuCtxGetId(context, &(unsigned long long){0}), CONTEXT_IS_DESTROYED);
    expect_that(gpusim_violations(), ==, 1);
}
