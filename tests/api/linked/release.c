/* Giving idle memory back, by place and by stream. */
#include "tests/api/linked/subjects.h"

#define ON_GROWING(name, settings)                          \
    ON(name, the_default_device_pool, 0, DEFAULT, settings) \
    ON(name, a_growing_device_pool, 0, GROWING, settings)   \
    ON(name, the_default_managed_pool, GPUPOOL_MANAGED, DEFAULT, settings)

#define ON_EACH_PLACE(name, settings)                                    \
    ON_GROWING(name, settings)                                           \
    ON(name, the_default_pinned_pool, GPUPOOL_PINNED, DEFAULT, settings) \
    ON(name, a_growing_host_pool, GPUPOOL_HOST, GROWING, settings)

#define KEEP_ALL "GPUPOOL_KEEP=all GPUPOOL_HOST_KEEP=all"

POOL_TEST(ON_EACH_PLACE, a_release_gives_back_the_idle_chunks_and_counts_them, KEEP_ALL)
{
    void *kept = allocate(pool, SMALL, NULL);

    write_pattern(kept, SMALL, 1);
    works(gpupool_free(pool, allocate(pool, LARGE, NULL), NULL));
    size_t before = stats_of(pool).reserved, released = release(pool, NULL);
    expect_that(released, >=, LARGE - 2 * MIB);
    expect_that(stats_of(pool).reserved, ==, before - released);
    expect_that(stats_of(pool).peak_reserved, ==, before);
    expect_that(release(pool, NULL), ==, 0);
    expect(has_pattern(kept, SMALL, 1));

    works(gpupool_free(pool, kept, NULL));
    works(gpupool_release(pool, NULL, NULL));
    expect(stats_of(pool).reserved == 0 && stats_of(pool).percent_free == 100);
}

TEST(a_release_of_the_host_heap_counts_what_it_gives_back, KEEP_ALL)
{
    gpupool_pool *pool = pool_of(GPUPOOL_HOST);

    works(gpupool_free(pool, memset(allocate(pool, 16 * MIB, NULL), 1, 16 * MIB), NULL));
    size_t before = stats_of(pool).reserved;
    expect_that(release(pool, NULL), >=, 14 * MIB);
    expect_that(stats_of(pool).reserved, <=, before - 14 * MIB);
}

POOL_TEST(ON_POOLED_DEVICE, released_memory_is_the_drivers_again, KEEP_ALL)
{
    size_t (*used_bytes)(int) = SIMULATOR(gpusim_used_bytes);
    CUstream stream = new_stream();
    size_t before = used_bytes(0);

    works(gpupool_free(pool, allocate(pool, LARGE, stream), stream));
    works(gpupool_free(pool, allocate(pool, SMALL, NULL), NULL));
    release(pool, NULL);
    if (subject.kind == NESTED)
        release(pool_of(0), NULL);
    expect_that(used_bytes(0), ==, before);
}

POOL_TEST(ON_GROWING, a_release_for_no_stream_waits_for_all, KEEP_ALL)
{
    CUstream owner = new_stream(), user = new_stream();
    void *freed = allocate(pool, LARGE, NULL), *used = allocate(pool, LARGE, NULL);
    struct trap traps[] = {arm(freed, LARGE, owner), arm(used, LARGE, user)};

    works(gpupool_record_use(pool, used, user));
    works(gpupool_free(pool, used, owner));
    works(gpupool_free(pool, freed, owner));
    lift_soon(traps[0].stall);
    lift_soon(traps[1].stall);
    expect_that(release(pool, NULL), >=, 2 * LARGE);
    expect(is_lifted(traps[0].stall) && is_lifted(traps[1].stall));
}

POOL_TEST(ON_GROWING, a_release_for_a_stream_waits_for_it_and_keeps_what_others_use, KEEP_ALL)
{
    CUstream mine = new_stream(), other = new_stream();
    void *first = allocate(pool, LARGE, mine), *second = allocate(pool, LARGE, other);
    struct trap soon = arm(first, LARGE, mine), late = arm(second, LARGE, other);

    works(gpupool_free(pool, first, mine));
    works(gpupool_free(pool, second, other));
    lift_soon(soon.stall);
    if (subject.place < 0 || subject.kind != DEFAULT)
        lift_soon(late.stall); /* the driver's free of such a chunk waits for the device */
    size_t released = release(pool, mine);
    expect(is_lifted(soon.stall) && released >= LARGE);
    expect(is_lifted(late.stall) || stats_of(pool).reserved == LARGE);
    lift(late.stall);
    expect_that(release(pool, other), ==, 2 * LARGE - released);
}

TEST(a_release_of_one_place_leaves_the_others_alone, KEEP_ALL " " TWO_DEVICES)
{
    const gpupool_place places[] = {0, 1, GPUPOOL_PINNED, GPUPOOL_MANAGED};
    size_t reserved[COUNT_OF(places)];

    use_second_device();
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        gpupool_pool *pool = pool_of(places[i]);
        size_t size = (i + 1) * 32 * MIB;

        works(gpupool_free(pool, allocate(pool, size, NULL), NULL));
        reserved[i] = size;
    }
    for (size_t i = 0; i < COUNT_OF(places); i++)
        expect_that(release(pool_of(places[i]), NULL), ==, reserved[i]);
}
