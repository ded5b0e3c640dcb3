/* A pool of streams. */
#include "tests/api/linked/subjects.h"

static gpupool_streams *new_streams(int device, size_t count)
{
    gpupool_streams *streams;

    works(gpupool_streams_create(device, count, &streams));
    return streams;
}

static CUstream stream_at(gpupool_streams *streams, size_t index)
{
    CUstream stream;

    works(gpupool_streams_get(streams, index, &stream));
    return stream;
}

TEST(streams_are_lent_by_index_or_in_turn)
{
    gpupool_streams *streams = new_streams(0, 3);

    for (size_t i = 0; i < 9; i++) {
        expect(stream_at(streams, GPUPOOL_NEXT_STREAM) == stream_at(streams, i));
        for (size_t j = 0; j < 3; j++)
            expect_that(stream_at(streams, i) == stream_at(streams, j), ==, i % 3 == j);
    }
    works(gpupool_streams_destroy(streams));
}

TEST(lent_streams_are_the_devices_and_do_not_wait_for_the_legacy_one, TWO_DEVICES)
{
    CUcontext second = use_second_device(), first = use_device(0), found;
    CUstream stream = stream_at(new_streams(1, 2), 1);

    ok(cuCtxGetCurrent(&found));
    expect(found == first);
    ok(cuStreamGetCtx(stream, &found));
    expect(found == second);

    ok(cuCtxSetCurrent(second));
    CUdeviceptr block = new_block(SMALL);
    struct stall held = stall(CU_STREAM_LEGACY);
    stamp(block, SMALL, 1, stream);
    expect(let_run(stream));
    lift(held);
}

POOL_TEST(ON_POOLED_DEVICE, work_and_frees_outlive_a_pool_of_streams)
{
    if (under_library())
        skip_if_sanitized("the API finds the hooks through dlsym, which the sanitizer owns");

    uint64_t (*calls)(const char *) = SIMULATOR(gpusim_calls);
    gpupool_streams *streams = new_streams(0, 4);
    CUstream stream = stream_at(streams, 3);
    void *block = allocate(pool, SMALL, stream), *result = allocate(pool, SMALL, NULL);
    struct trap trap = arm(block, SMALL, stream);

    stamp(address_of(result), SMALL, 9, stream);
    works(gpupool_free(pool, block, stream));
    uint64_t before = calls("cuStreamDestroy");
    works(gpupool_streams_destroy(streams));
    expect_that(calls("cuStreamDestroy") - before, ==, 4);
    expect_no_early_reuse(pool, trap, new_stream());
    expect_stamp(address_of(result), SMALL, 9);
    works(gpupool_free(pool, result, NULL));
}
