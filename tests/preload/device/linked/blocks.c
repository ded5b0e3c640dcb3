/* What an allocation is like, what it costs the driver, and what happens when there is none. */
#include "tests/preload/device/linked/support.h"
#include "tests/random.h"

#define BLOCKS 200

static void allocate_many_sizes(void)
{
    CUdeviceptr blocks[BLOCKS];
    size_t sizes[BLOCKS];
    uint64_t seed = 1;

    use_device(0);
    for (uint32_t i = 0; i < BLOCKS; i++) {
        sizes[i] = 7 + random_size(&seed, 23);
        blocks[i] = i % 2 ? new_block(sizes[i]) : new_async_block(sizes[i], NULL);
        expect_that(blocks[i] % 256, ==, 0);
        if (under_library())
            expect_that(blocks[i] % (sizes[i] >= MIB ? 4096 : 512), ==, 0);
        stamp(blocks[i], sizes[i], i, NULL);
    }
    for (uint32_t i = 0; i < BLOCKS; i++)
        expect_stamp(blocks[i], sizes[i], i);
}

TEST(blocks_are_aligned_and_apart)
{
    allocate_many_sizes();
}

TEST(blocks_are_aligned_and_apart_in_an_arena, ARENA)
{
    allocate_many_sizes();
}

static uint64_t driver_allocations(void)
{
    return SIMULATOR(gpusim_calls)("cuMemAlloc") + SIMULATOR(gpusim_calls)("cuMemAllocAsync");
}

TEST(ten_thousand_pairs_reach_the_driver_at_most_twice, .library_only = true)
{
    use_device(0);
    CUstream stream = new_stream();

    for (size_t size = KIB; size <= GIB; size *= 32) {
        uint64_t before = driver_allocations();

        for (int pair = 0; pair < 10000; pair++)
            ok(cuMemFree(new_block(size)));
        expect_that(driver_allocations() - before, <=, 2);

        before = driver_allocations();
        for (int pair = 0; pair < 10000; pair++) {
            ok(cuMemFreeAsync(new_async_block(size, stream), stream));
            if (pair % 10 == 0)
                ok(cuStreamSynchronize(stream));
        }
        expect_that(driver_allocations() - before, <=, 2);
    }
}

TEST(a_hit_on_a_lone_stream_calls_no_driver, .library_only = true)
{
    use_device(0);
    CUstream stream = new_stream();

    ok(cuMemFreeAsync(new_async_block(SMALL, stream), stream));
    uint64_t before = SIMULATOR(gpusim_calls)(NULL);
    for (int pair = 0; pair < 100; pair++)
        ok(cuMemFreeAsync(new_async_block(SMALL, stream), stream));
    expect_that(SIMULATOR(gpusim_calls)(NULL), ==, before);
}

TEST(nothing_is_reserved_before_the_first_allocation, "GPUPOOL_FRACTION=0.5")
{
    use_device(0);
    ok(cuStreamSynchronize(new_stream()));
    expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 0);
    new_block(SMALL);
    expect_that(SIMULATOR(gpusim_used_bytes)(0), >=, under_library() ? 7 * GIB : SMALL);
}

TEST(out_of_memory_is_the_apis_own_error_and_the_program_goes_on, OUT_OF_MEMORY_MESSAGE)
{
    const size_t sizes[] = {4096 * GIB, SIZE_MAX / 2, SIZE_MAX - 100, SIZE_MAX};
    CUdeviceptr block = 0;

    needs_whole_device();
    use_device(0);
    CUdeviceptr kept = new_block(SMALL);
    stamp(kept, SMALL, 9, NULL);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        refused(cuMemAlloc(&block, sizes[i]), OUT_OF_MEMORY);
        refused(cuMemAllocAsync(&block, sizes[i], NULL), OUT_OF_MEMORY);
    }
    expect_stamp(kept, SMALL, 9);
    ok(cuMemFree(new_block(GIB)));
}

static void fill_the_device_in_each_way(void)
{
    CUdeviceptr blocks[128], block;

    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    CUstream stream = new_stream();
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_async_block(2 * MIB, stream);
    refused(cuMemAlloc(&block, 2 * MIB), OUT_OF_MEMORY);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        ok(cuMemFreeAsync(blocks[i], stream));
    ok(cuStreamSynchronize(stream));
    ok(cuMemFree(new_block(256 * MIB)));
    ok(cuMemFreeAsync(new_async_block(256 * MIB, stream), stream));
}

TEST(all_of_the_device_can_be_allocated_in_any_way, "GPUSIM_MEMORY=256M GPUPOOL_KEEP=all",
     OUT_OF_MEMORY_MESSAGE)
{
    fill_the_device_in_each_way();
}

TEST(all_of_the_device_can_be_allocated_from_an_arena, "GPUSIM_MEMORY=256M GPUPOOL_REALLOCATE=100",
     OUT_OF_MEMORY_MESSAGE)
{
    fill_the_device_in_each_way();
}

TEST(a_bad_value_gets_one_line_and_the_default, "GPUPOOL_FRACTION=lots",
     .says = "GPUPOOL_FRACTION=lots is not valid: expected", .lines = 1)
{
    use_device(0);
    expect(is_pooled(new_block(SMALL)) == under_library());
}

TEST(an_unknown_variable_gets_the_nearest_name, "GPUPOOL_FRACTON=0.5",
     .says = "the nearest is GPUPOOL_FRACTION", .lines = 1)
{
    use_device(0);
    expect(is_pooled(new_block(SMALL)) == under_library());
}

TEST(a_bad_limit_refuses_all_device_allocations, "GPUPOOL_LIMIT=8", .library_only = true,
     .says = "GPUPOOL_LIMIT=8 is ambiguous without a unit")
{
    CUdeviceptr block;

    use_device(0);
    refused(cuMemAlloc(&block, 1), OUT_OF_MEMORY);
    refused(cuMemAllocAsync(&block, 1, NULL), OUT_OF_MEMORY);
}

TEST(a_small_block_pins_no_huge_idle_chunk, "GPUSIM_MEMORY=16G")
{
    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    ok(cuMemFreeAsync(new_async_block(7 * GIB, NULL), NULL));
    new_async_block(2 * MIB, NULL);
    ok(cuMemFreeAsync(new_async_block(10 * GIB, NULL), NULL));
    ok(cuCtxSynchronize());

    ok(cuMemFree(new_block(9 * GIB)));
    ok(cuMemFree(new_block(9 * GIB)));
    new_block(2 * MIB);
    new_block(10 * GIB);
}
