/* Pools of one's own: fixed, growing, unpooled and limited. */
#include "tests/api/linked/subjects.h"
#include "tests/random.h"

/* PLACE_TEST(name) { body, which is given `place` } */
#define PLACE_TEST(name)                                                 \
    static void name(gpupool_place place);                               \
    TEST(name##_in_each_place, QUIET)                                    \
    {                                                                    \
        use_device(0);                                                   \
        for (gpupool_place place = 0; place >= GPUPOOL_MANAGED; place--) \
            name(place);                                                 \
    }                                                                    \
    static void name(gpupool_place place)

static void expect_largest(gpupool_pool *pool, size_t largest)
{
    void *block = UNSET;

    expect_that(stats_of(pool).largest_allocation, ==, largest);
    fails(gpupool_allocate(pool, largest + 1, NULL, &block), OUT_OF_MEMORY);
    expect(block == NULL);
    works(gpupool_allocate(pool, largest, NULL, &block));
    works(gpupool_free(pool, block, NULL));
}

PLACE_TEST(a_fixed_pool_knows_its_largest_allocation_exactly)
{
    gpupool_pool *pool = fixed_pool(place, 8 * MIB);
    void *blocks[8];

    expect_largest(pool, 8 * MIB);
    for (size_t i = 0; i < 8; i++)
        blocks[i] = allocate(pool, MIB, NULL);
    expect_largest(pool, 0);
    expect(stats_of(pool).percent_free == 0);
    for (size_t i = 0; i < 8; i += 2)
        works(gpupool_free(pool, blocks[i], NULL));
    expect_largest(pool, MIB);
    expect(stats_of(pool).percent_free == 50);
    for (size_t i = 1; i < 8; i += 2) {
        works(gpupool_free(pool, blocks[i], NULL));
        expect_largest(pool, size_min(i + 2, 8) * MIB);
    }
    expect_that(stats_of(pool).peak_reserved, ==, 8 * MIB);
    works(gpupool_destroy(pool));
}

PLACE_TEST(the_largest_allocation_stays_exact_among_blocks_of_any_size)
{
    gpupool_pool *pool = fixed_pool(place, 16 * MIB);
    void *blocks[16] = {0};
    uint64_t random = (uint64_t)place;

    for (int step = 0; step < 1000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];

        works(gpupool_free(pool, *block, NULL));
        size_t size = random_size(&random, 23), largest = stats_of(pool).largest_allocation;
        expect_largest(pool, largest);
        expect_that(gpupool_allocate(pool, size, NULL, block) == GPUPOOL_OK, ==, size <= largest);
    }
}

PLACE_TEST(a_fixed_pool_may_have_any_size)
{
    for (size_t size = 1000; size < 16 * MIB; size = size * 7 + 1) {
        gpupool_pool *pool = fixed_pool(place, size);
        size_t largest = stats_of(pool).largest_allocation;

        expect_that(largest, >=, align_down(size, size < MIB ? ALIGNMENT : 4 * KIB));
        expect_that(stats_of(pool).reserved, <=, size);
        expect_largest(pool, largest);
        works(gpupool_destroy(pool));
    }
}

PLACE_TEST(the_first_chunk_is_taken_at_once_and_kept_and_later_ones_are_as_asked)
{
    gpupool_pool *pool = own_pool(.place = place, .initial = 4 * MIB, .growth = 6 * MIB);
    const size_t sizes[] = {3 * MIB, 3 * MIB, 3 * MIB, 2 * MIB, 20 * MIB};
    const size_t reserved[] = {4 * MIB, 10 * MIB, 10 * MIB, 16 * MIB, 36 * MIB};
    void *blocks[COUNT_OF(sizes)];

    expect_that(stats_of(pool).reserved, ==, 4 * MIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = allocate(pool, sizes[i], NULL);
        expect_that(stats_of(pool).reserved, ==, reserved[i]);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        works(gpupool_free(pool, blocks[i], NULL));
    release(pool, NULL);
    expect_that(stats_of(pool).reserved, ==, 4 * MIB);
    works(gpupool_destroy(pool));
}

PLACE_TEST(a_pool_may_use_all_of_its_limit_and_no_more)
{
    const gpupool_config configs[] = {{.place = place, .limit = 10 * MIB},
                                      {.place = place, .limit = 10 * MIB, .growth = 4 * MIB},
                                      {.place = place, .limit = 10 * MIB, .is_unpooled = true}};

    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        gpupool_pool *pool = create_pool(&configs[i]);
        void *blocks[5];

        expect_that(stats_of(pool).limit, ==, 10 * MIB);
        for (size_t j = 0; j < 5; j++)
            blocks[j] = allocate(pool, 2 * MIB, NULL);
        expect_largest(pool, 0);
        expect(strstr(gpupool_error(), "limit"));
        for (size_t j = 0; j < 5; j++)
            works(gpupool_free(pool, blocks[j], NULL));
        expect_largest(pool, 10 * MIB); /* for which the idle chunks must go back */
        expect_that(stats_of(pool).peak_reserved, ==, 10 * MIB);
        works(gpupool_destroy(pool));
    }
}

PLACE_TEST(an_unpooled_block_goes_straight_back)
{
    gpupool_pool *pool = own_pool(.place = place, .is_unpooled = true);
    void *block = allocate(pool, SMALL, NULL);
    gpupool_stats stats = stats_of(pool);

    expect(stats.direct == SMALL && stats.reserved == SMALL && stats.largest_pooled <= 1);
    expect(describe(block).base == block);
    works(gpupool_free(pool, block, NULL));
    expect_that(stats_of(pool).reserved, ==, 0);
    works(gpupool_destroy(pool));
}

PLACE_TEST(a_pool_with_a_live_block_is_not_destroyed)
{
    gpupool_pool *pool = own_pool(.place = place);
    void *block = allocate(pool, SMALL, NULL);

    write_pattern(block, SMALL, 1);
    fails(gpupool_destroy(pool), BUSY);
    expect(has_pattern(block, SMALL, 1));
    works(gpupool_free(pool, block, NULL));
    works(gpupool_destroy(pool));
}

PLACE_TEST(a_first_chunk_that_cannot_be_had_makes_no_pool)
{
    gpupool_pool *pool = UNSET;

    fails(gpupool_create(&(gpupool_config){.place = place, .initial = TOO_MUCH}, &pool),
          OUT_OF_MEMORY);
    fails(gpupool_create(&(gpupool_config){.place = place, .initial = SIZE_MAX}, &pool),
          INVALID_ARGUMENT);
    expect(pool == NULL);
}

TEST(destroying_a_pool_waits_for_its_frees_and_gives_everything_back)
{
    size_t (*used_bytes)(int) = SIMULATOR(gpusim_used_bytes);

    use_device(0);
    gpupool_pool *pool = own_pool(.place = 0, .initial = 8 * MIB);
    CUstream owner = new_stream(), user = new_stream();
    void *block = allocate(pool, LARGE, NULL);
    struct trap trap = arm(block, LARGE, user);

    expect_that(used_bytes(0), >=, 8 * MIB + LARGE);
    works(gpupool_record_use(pool, block, user));
    works(gpupool_free(pool, block, owner));
    lift_soon(trap.stall);
    works(gpupool_destroy(pool));
    expect(is_lifted(trap.stall));
    expect_that(used_bytes(0), ==, 0);
}

TEST(a_pool_takes_less_than_its_growth_when_the_device_is_nearly_full, "GPUSIM_MEMORY=64M")
{
    size_t (*used_bytes)(int) = SIMULATOR(gpusim_used_bytes);

    use_device(0);
    allocate(own_pool(.place = 0, .growth = GIB), 40 * MIB, NULL);
    expect_that(used_bytes(0), >=, 40 * MIB);
}

TEST(pools_that_come_and_go_never_share_a_handle)
{
    gpupool_pool *first = own_pool(.place = GPUPOOL_HOST);
    gpupool_stats stats;

    works(gpupool_destroy(first));
    for (int round = 0; round < 5000; round++) {
        gpupool_pool *pool = own_pool(.place = GPUPOOL_HOST);

        fails(gpupool_get_stats(first, &stats), INVALID_ARGUMENT);
        works(gpupool_destroy(pool));
    }
}
