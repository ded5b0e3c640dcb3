/* Graph capture: no call may break one, or end up in one. */
#include "tests/api/linked/subjects.h"

/* Growth, events, queries and copies. */
static void churn(void *pool)
{
    CUstream streams[] = {new_stream(), new_stream()};

    for (size_t size = SMALL; size <= LARGE; size *= 16) {
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            void *block;

            works(gpupool_allocate_zeroed(pool, 1, 1000, streams[i], &block));
            works(gpupool_reallocate(pool, &block, size, streams[i]));
            works(gpupool_record_use(pool, block, streams[!i]));
            works(gpupool_free(pool, block, streams[i]));
        }
    }
    expect_that(stats_of(pool).live, <=, SMALL);
}

POOL_TEST(ON_DEVICE, calls_on_other_streams_break_no_capture)
{
    CUstream captured = new_stream();
    void *block = allocate(pool, SMALL, NULL);

    works(gpupool_free(pool, allocate(pool, SMALL, captured), captured));
    begin_capture(captured);
    stamp(address_of(block), SMALL, 8, captured);
    churn(pool);
    on_new_thread(churn, pool);
    expect_that(end_and_launch(captured), ==, 2);
    expect_stamp(address_of(block), SMALL, 8);
    works(gpupool_free(pool, block, NULL));
}

POOL_TEST(ON_PINNED, pinned_calls_on_other_streams_break_no_capture)
{
    CUstream captured = new_stream();

    begin_capture(captured);
    churn(pool);
    expect_that(end_and_launch(captured), ==, 0);
}

POOL_TEST(ON_DEVICE, calls_on_a_capturing_stream_are_refused_and_change_nothing)
{
    CUstream captured = new_stream();
    void *block = allocate(pool, SMALL, captured), *kept = block, *other = NULL;

    works(gpupool_free(pool, allocate(pool, SMALL, captured), captured));
    begin_capture(captured);
    stamp(address_of(block), SMALL, 8, captured);
    if (subject.place < 0 || subject.kind != DEFAULT) {
        fails(gpupool_allocate(pool, SMALL, captured, &other), UNSUPPORTED);
        fails(gpupool_allocate_zeroed(pool, 1, SMALL, captured, &other), UNSUPPORTED);
    }
    fails(gpupool_reallocate(pool, &block, LARGE, captured), UNSUPPORTED);
    fails(gpupool_record_use(pool, block, captured), UNSUPPORTED);
    fails(gpupool_free(pool, block, captured), UNSUPPORTED);
    fails(gpupool_release(pool, captured, NULL), UNSUPPORTED);
    expect(!other && block == kept);
    expect_that(end_and_launch(captured), ==, 2);
    expect_stamp(address_of(block), SMALL, 8);
    works(gpupool_free(pool, block, captured));
}

POOL_TEST(ON_DEFAULT_DEVICE, a_block_that_is_allocated_in_a_capture_is_the_graphs)
{
    CUstream stream = new_stream();
    void *result = allocate(pool, SMALL, NULL), *block;

    write_pattern(result, SMALL, 1);
    works(gpupool_free(pool, allocate(pool, SMALL, stream), stream));
    begin_capture(stream);
    works(gpupool_allocate_zeroed(pool, 1, SMALL, stream, &block));
    ok(cuMemcpyDtoDAsync(address_of(result), address_of(block), SMALL, stream));
    works(gpupool_free(pool, block, stream));
    expect_that(end_and_launch(stream), ==, 4);
    expect(is_zero(result, SMALL));
    works(gpupool_free(pool, result, NULL));
}

/* These would wait for the whole device, as cudaFree would. */
POOL_TEST(ON_DEVICE, calls_on_no_stream_work_or_are_refused_but_break_no_capture)
{
    CUstream captured = new_stream();
    void *block = allocate(pool, SMALL, NULL), *other;

    needs_to_hear_of_captures();
    begin_capture(captured);
    gpupool_status statuses[] = {
        gpupool_free(pool, block, NULL),
        gpupool_release(pool, NULL, NULL),
        gpupool_allocate_zeroed(pool, 1, 30 * MIB, NULL, &other),
    };
    expect_that(end_and_launch(captured), ==, 0);
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        expect(statuses[i] == GPUPOOL_OK || statuses[i] == GPUPOOL_UNSUPPORTED);
    if (statuses[0] != GPUPOOL_OK)
        works(gpupool_free(pool, block, NULL));
    works(gpupool_free(pool, other, NULL));
}

TEST(growth_and_a_release_with_idle_chunks_break_no_capture, "GPUPOOL_KEEP=all")
{
    use_device(0);
    gpupool_pool *pool = pool_of(0);
    CUstream captured = new_stream(), other = new_stream();

    works(gpupool_free(pool, allocate(pool, 32 * MIB, NULL), NULL));
    begin_capture(captured);
    release(pool, other);
    allocate(pool, 64 * MIB, NULL);
    expect_that(end_and_launch(captured), ==, 0);
}

POOL_TEST(ON_DEFAULT_DEVICE, the_first_call_of_all_may_be_in_a_capture)
{
    CUstream stream;

    ok(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    begin_capture(stream);
    works(gpupool_free(pool, allocate(pool, SMALL, stream), stream));
    expect_that(end_and_launch(stream), ==, 2);
}
