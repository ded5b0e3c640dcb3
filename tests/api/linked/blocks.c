/* What any pool promises of its blocks, in each place. */
#include "tests/api/linked/subjects.h"

static const size_t sizes[] = {1, 100, 512, 513, SMALL, MIB + 1, 3 * MIB};

POOL_TEST(ON_ALL, blocks_are_aligned_and_apart)
{
    bool is_heap = subject.place == GPUPOOL_HOST && subject.kind == DEFAULT;
    void *blocks[COUNT_OF(sizes)];

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = allocate(pool, sizes[i], NULL);
        expect_that(address_of(blocks[i]) % (is_heap ? 16 : ALIGNMENT), ==, 0);
        write_pattern(blocks[i], sizes[i], i);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        expect(has_pattern(blocks[i], sizes[i], i));
        works(gpupool_free(pool, blocks[i], NULL));
    }
}

static unsigned attribute_of(const void *block, CUpointer_attribute attribute)
{
    unsigned value = 0;

    ok(cuPointerGetAttributes(1, &attribute, &(void *){&value}, address_of(block)));
    return value;
}

POOL_TEST(ON_ALL, memory_is_of_the_place)
{
    char *block = allocate(pool, SMALL, NULL);
    unsigned type = attribute_of(block, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    bool is_managed = attribute_of(block, CU_POINTER_ATTRIBUTE_IS_MANAGED);

    expect_that(is_managed, ==, subject.place == GPUPOOL_MANAGED);
    if (subject.place >= 0)
        expect_that(type, ==, CU_MEMORYTYPE_DEVICE);
    else if (!is_managed)
        expect_that(type, ==, subject.place == GPUPOOL_PINNED ? CU_MEMORYTYPE_HOST : 0);
    if (subject.place < 0)
        expect(is_filled(memset(block, 7, SMALL), SMALL, 7));
    works(gpupool_free(pool, block, NULL));
}

POOL_TEST(ON_ALL, an_empty_block_is_null)
{
    void *blocks[] = {UNSET, UNSET, UNSET};

    works(gpupool_allocate(pool, 0, NULL, &blocks[0]));
    works(gpupool_allocate_zeroed(pool, 0, SIZE_MAX, NULL, &blocks[1]));
    works(gpupool_allocate_zeroed(pool, SIZE_MAX, 0, NULL, &blocks[2]));
    expect(!blocks[0] && !blocks[1] && !blocks[2]);
    works(gpupool_free(pool, NULL, NULL));
}

POOL_TEST(ON_ALL, a_zeroed_block_is_zero_though_its_memory_was_used)
{
    CUstream streams[] = {NULL, stream_if_any()};

    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t size = 3 * sizes[i / 2];
        CUstream stream = streams[i % 2];
        void *block = allocate(pool, size, stream);

        ok(cuStreamSynchronize(stream));
        write_pattern(block, size, i);
        works(gpupool_free(pool, block, stream));
        works(gpupool_allocate_zeroed(pool, 3, size / 3, stream, &block));
        if (subject.place < 0 && (!stream || subject.place == GPUPOOL_PINNED))
            expect(is_filled(block, size, 0));
        if (stream)
            ok(cuStreamSynchronize(stream));
        expect(is_zero(block, size));
        expect_that(describe(block).size, ==, size);
        works(gpupool_free(pool, block, stream));
    }
}

POOL_TEST(ON_ALL, any_address_in_a_block_finds_it)
{
    CUstream stream = stream_if_any();
    char *other = allocate(pool, 1000, NULL), *block = allocate(pool, 1000, stream);
    gpupool_block_info info;

    for (size_t offset = 0; offset < 1000; offset += 333) {
        info = describe(block + offset);
        expect(info.pool == pool && info.start == block && info.stream == stream);
        expect(info.size == 1000 && info.references == 1 && info.place == subject.place);
        expect(info.base && (char *)info.base <= block);
    }
    expect(describe(other).stream == NULL);
    if (subject.kind != NESTED)
        fails(gpupool_describe(block + 1000, &info), UNKNOWN_BLOCK);
    works(gpupool_free(pool, block, stream));
    works(gpupool_free(pool, other, NULL));
    if (subject.kind != NESTED)
        fails(gpupool_describe(block, &info), UNKNOWN_BLOCK);
}

POOL_TEST(ON_DEVICE, the_base_is_the_drivers)
{
    void *first = allocate(pool, SMALL, NULL), *second = allocate(pool, SMALL, NULL);
    CUdeviceptr base;

    ok(DRIVERS_OWN(cuMemGetAddressRange_v2)(&base, NULL, address_of(second)));
    expect_that(describe(second).base, ==, base);
    expect_that(describe(first).base == describe(second).base, ==, subject.kind != UNPOOLED);
    works(gpupool_free(pool, first, NULL));
    works(gpupool_free(pool, second, NULL));
}

POOL_TEST(ON_ALL, a_shared_block_lives_until_its_last_holder_frees_it)
{
    void *block = allocate(pool, SMALL, NULL);

    write_pattern(block, SMALL, 1);
    works(gpupool_retain(pool, block));
    works(gpupool_retain(pool, block));
    for (size_t references = 3; references > 0; references--) {
        void *other = allocate(pool, SMALL, NULL);

        write_pattern(other, SMALL, 2);
        works(gpupool_free(pool, other, NULL));
        expect(has_pattern(block, SMALL, 1));
        expect_that(describe(block).references, ==, references);
        expect_that(stats_of(pool).live, ==, SMALL);
        works(gpupool_free(pool, block, NULL));
    }
    fails(gpupool_free(pool, block, NULL), UNKNOWN_BLOCK);
    fails(gpupool_retain(pool, block), UNKNOWN_BLOCK);
}

POOL_TEST(ON_ALL, the_figures_follow_the_blocks, QUIET)
{
    bool is_heap = subject.place == GPUPOOL_HOST && subject.kind == DEFAULT;
    void *first = allocate(pool, 1000, NULL), *second = allocate(pool, MIB, NULL), *huge;
    gpupool_stats stats = stats_of(pool);

    expect(stats.live == MIB + 1000 && stats.peak_live == stats.live);
    expect(stats.allocations == 2 && stats.failures == 0);
    expect_that(subject.kind == UNPOOLED ? stats.direct : stats.used, >=, stats.live);
    expect_that(stats.reserved, >=, stats.used + stats.direct);
    expect_that(stats.peak_reserved, >=, stats.reserved);
    expect(stats.limit == (subject.kind == FIXED ? FIXED_SIZE : SIZE_MAX));
    if (subject.kind == UNPOOLED)
        expect(stats.used == 0 && stats.percent_free == 100);
    else if (!is_heap)
        expect(stats.used <= MIB + 8 * KIB && stats.smallest_pooled == ALIGNMENT);

    works(gpupool_free(pool, second, NULL));
    needs_whole_device();
    fails(gpupool_allocate(pool, TOO_MUCH, NULL, &huge), OUT_OF_MEMORY);
    fails(gpupool_free(pool, second, NULL), UNKNOWN_BLOCK);
    stats = stats_of(pool);
    expect(stats.live == 1000 && stats.peak_live == MIB + 1000);
    expect(stats.allocations == 2 && stats.failures == 1);
    works(gpupool_free(pool, first, NULL));
}

TEST(each_place_has_one_default_pool, TWO_DEVICES)
{
    use_second_device();
    for (gpupool_place place = GPUPOOL_MANAGED; place <= 1; place++)
        for (gpupool_place other = GPUPOOL_MANAGED; other <= 1; other++)
            expect_that(pool_of(place) == pool_of(other), ==, place == other);
}
