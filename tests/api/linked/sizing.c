/* The default device pool's figures under the sizing variables, by PaddlePaddle's rules. */
#include "tests/api/linked/subjects.h"

static gpupool_pool *sized_pool(void)
{
    use_device(0);
    return pool_of(0);
}

static void expect_served(gpupool_pool *pool, size_t size, bool is_pooled_size)
{
    gpupool_stats before = stats_of(pool);
    void *block = allocate(pool, size, NULL);
    gpupool_stats during = stats_of(pool);

    expect_that(size < during.largest_pooled, ==, is_pooled_size);
    expect_that(during.used - before.used, >=, is_pooled_size ? size : 0);
    expect_that(during.used - before.used, <=, is_pooled_size ? size + 8 * KIB : 0);
    expect_that(during.direct - before.direct, ==, is_pooled_size ? 0 : size);
    works(gpupool_free(pool, block, NULL));
    expect_that(stats_of(pool).used, ==, before.used);
    expect_that(stats_of(pool).direct, ==, before.direct);
}

#define expect_pooled(pool, size) expect_served(pool, size, true)
#define expect_direct(pool, size) expect_served(pool, size, false)

static void expect_share(gpupool_pool *pool, double fraction, size_t free)
{
    size_t expected = (size_t)(fraction * 0.95 * (double)free);

    expect_that(stats_of(pool).largest_pooled, >=, expected - 2 * MIB);
    expect_that(stats_of(pool).largest_pooled, <=, expected + 2 * MIB);
}

TEST(on_demand_every_size_is_pooled)
{
    gpupool_pool *pool = sized_pool();
    gpupool_stats stats = stats_of(pool);

    expect(stats.reserved == 0 && stats.used == 0 && stats.percent_free == 100);
    expect(stats.smallest_pooled == ALIGNMENT && stats.largest_pooled == SIZE_MAX);
    expect_pooled(pool, 1);
    expect_pooled(pool, GIB);
}

TEST(a_fraction_sets_the_largest_pooled_size, "GPUPOOL_FRACTION=0.01")
{
    gpupool_pool *pool = sized_pool();
    size_t free = driver_free_bytes();

    expect_share(pool, 0.01, free);
    expect_pooled(pool, 10);
    expect_pooled(pool, 10 * KIB);
    expect_pooled(pool, MIB);
    expect_direct(pool, GIB);
    expect_share(pool, 0.01, free);
}

TEST(the_first_chunk_sets_it_if_that_is_the_larger, "GPUPOOL_INITIAL=100 GPUPOOL_REALLOCATE=50")
{
    gpupool_pool *pool = sized_pool();

    expect_that(stats_of(pool).largest_pooled, ==, 100 * MIB);
    expect_pooled(pool, 10 * MIB);
    expect_that(stats_of(pool).reserved, ==, 100 * MIB);
    expect_pooled(pool, 99 * MIB);
    expect_direct(pool, 100 * MIB);
    expect_direct(pool, GIB);
}

TEST(the_later_chunks_set_it_if_they_are, "GPUPOOL_INITIAL=5 GPUPOOL_REALLOCATE=10")
{
    gpupool_pool *pool = sized_pool();

    expect_that(stats_of(pool).largest_pooled, ==, 10 * MIB);
    for (size_t size = MIB; size < 10 * MIB; size += 4 * MIB)
        expect_pooled(pool, size);
    expect_direct(pool, 11 * MIB);
}

TEST(the_largest_pooled_size_stays_as_memory_runs_low, "GPUPOOL_FRACTION=0.6")
{
    gpupool_pool *pool = sized_pool();

    expect_pooled(pool, 1);
    size_t largest = stats_of(pool).largest_pooled;
    allocate(pool, largest - 1000, NULL);
    for (int round = 0; round < 2; round++) {
        allocate(pool, driver_free_bytes() / 100 * 57, NULL);
        expect_that(stats_of(pool).largest_pooled, ==, largest);
    }
    expect_that(stats_of(pool).direct, ==, 0);
}

TEST(a_fraction_is_of_what_others_have_left, "GPUPOOL_FRACTION=0.7")
{
    CUdeviceptr taken;

    use_device(0);
    ok(DRIVERS_OWN(cuMemAlloc_v2)(&taken, driver_free_bytes() / 2));
    size_t free = driver_free_bytes();
    expect_pooled(pool_of(0), GIB);
    expect_share(pool_of(0), 0.7, free);
}

TEST(a_release_returns_the_whole_of_a_sized_chunk, "GPUPOOL_FRACTION=0.1")
{
    gpupool_pool *pool = sized_pool();

    expect_pooled(pool, 50 * MIB);
    gpupool_stats stats = stats_of(pool);
    expect_that(stats.reserved, >=, stats.largest_pooled - 2 * MIB);
    expect_that(release(pool, NULL), ==, stats.reserved);
}

TEST(percent_free_is_of_the_chunks, "GPUPOOL_REALLOCATE=64M")
{
    gpupool_pool *pool = sized_pool();

    allocate(pool, 16 * MIB, NULL);
    allocate(pool, LARGE, NULL);
    expect(stats_of(pool).percent_free == 75);
    expect_that(stats_of(pool).reserved, ==, 64 * MIB + LARGE);
}

TEST(the_host_heap_is_sized_by_its_own_variables, "GPUPOOL_HOST_REALLOCATE=32M")
{
    gpupool_pool *pool = pool_of(GPUPOOL_HOST);
    gpupool_stats before = stats_of(pool);

    expect_that(before.largest_pooled, ==, 32 * MIB);
    expect_that(before.smallest_pooled, ==, 16);
    allocate(pool, 4 * MIB, NULL);
    allocate(pool, 40 * MIB, NULL);
    expect_that((stats_of(pool).used - before.used) / MIB, ==, 4);
    expect_that((stats_of(pool).direct - before.direct) / MIB, ==, 40);
}

TEST(free_memory_among_small_blocks_promises_no_large_one, "GPUPOOL_LIMIT=2M")
{
    gpupool_pool *pool = pool_of(0);

    allocate(pool, ALIGNMENT, NULL);
    expect_that(stats_of(pool).largest_allocation, ==, MIB - ALIGNMENT);
    allocate(pool, MIB - ALIGNMENT, NULL);
}
