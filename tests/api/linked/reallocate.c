/* Resizing a block, in place or by a copy. */
#include "tests/api/linked/subjects.h"

#define ON_OWN(name, settings)                                         \
    ON(name, a_fixed_device_pool, 0, FIXED, settings)                  \
    ON(name, a_fixed_managed_pool, GPUPOOL_MANAGED, FIXED, settings)   \
    ON(name, a_growing_pinned_pool, GPUPOOL_PINNED, GROWING, settings) \
    ON(name, a_fixed_host_pool, GPUPOOL_HOST, FIXED, settings)

static void *resized(gpupool_pool *pool, void *block, size_t size, CUstream stream)
{
    works(gpupool_reallocate(pool, &block, size, stream));
    gpupool_block_info info = describe(block);
    expect(info.pool == pool && info.start == block && info.size == size && info.stream == stream);
    return block;
}

POOL_TEST(ON_ALL, contents_are_kept_at_every_size)
{
    const size_t sizes[] = {1, 700, 701, SMALL, 3 * MIB, MIB + 1, 5000, 4999, 2 * MIB, 3};
    CUstream streams[] = {NULL, stream_if_any(), stream_if_any()};
    void *block = NULL, *obstacles[COUNT_OF(sizes)];

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        block = resized(pool, block, sizes[i], streams[i % 3]);
        if (streams[i % 3])
            ok(cuStreamSynchronize(streams[i % 3]));
        expect(i == 0 || has_pattern(block, size_min(sizes[i - 1], sizes[i]), i - 1));
        expect_that(stats_of(pool).live, ==, sizes[i] + i);
        write_pattern(block, sizes[i], i);
        obstacles[i] = allocate(pool, 1, NULL);
    }
    works(gpupool_reallocate(pool, &block, 0, NULL));
    expect(block == NULL);
    works(gpupool_reallocate(pool, &block, 0, NULL));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        works(gpupool_free(pool, obstacles[i], NULL));
}

POOL_TEST(ON_OWN, a_block_stays_in_place_while_what_follows_is_free)
{
    char *block = allocate(pool, SMALL, NULL), *next = allocate(pool, SMALL, NULL);
    char *last = allocate(pool, SMALL, NULL);

    expect(next == block + SMALL && last == next + SMALL);
    write_pattern(block, SMALL, 1);
    write_pattern(last, SMALL, 2);
    works(gpupool_free(pool, next, NULL));
    expect(resized(pool, block, SMALL + 1, NULL) == block);
    expect(resized(pool, block, 2 * SMALL, NULL) == block);
    expect(resized(pool, block, 1000, NULL) == block);
    expect_that(stats_of(pool).used, ==, 1024 + SMALL);
    expect(resized(pool, block, 2 * SMALL, NULL) == block);

    void *moved = resized(pool, block, 2 * SMALL + 1, NULL);
    expect(moved != block && has_pattern(moved, 1000, 1) && has_pattern(last, SMALL, 2));
    fails(gpupool_free(pool, block, NULL), UNKNOWN_BLOCK);
    works(gpupool_free(pool, moved, NULL));
    works(gpupool_free(pool, last, NULL));
}

POOL_TEST(ON_ALL, a_block_is_intact_after_a_failure, QUIET)
{
    CUstream stream = stream_if_any();
    void *block = allocate(pool, SMALL, NULL), *kept = block;

    write_pattern(block, SMALL, 1);
    needs_whole_device();
    fails(gpupool_reallocate(pool, &block, TOO_MUCH, stream), OUT_OF_MEMORY);
    fails(gpupool_reallocate(pool, &block, SIZE_MAX, NULL), OUT_OF_MEMORY);
    works(gpupool_retain(pool, block));
    fails(gpupool_reallocate(pool, &block, 2 * SMALL, stream), BUSY);
    fails(gpupool_reallocate(pool, &block, 1, NULL), BUSY);
    expect(block == kept && has_pattern(block, SMALL, 1));
    expect(describe(block).size == SMALL && describe(block).stream == NULL);
    works(gpupool_free(pool, block, NULL));
    works(gpupool_free(pool, resized(pool, block, 1, NULL), NULL));
}

TEST(a_block_may_grow_to_fill_a_fixed_pool)
{
    use_device(0);
    gpupool_pool *pool = fixed_pool(0, 4 * MIB);
    CUstream stream = new_stream();
    void *block = allocate(pool, 3 * MIB, stream);

    works(gpupool_free(pool, allocate(pool, MIB, stream), stream));
    expect(resized(pool, block, 4 * MIB, stream) == block);
}

POOL_TEST(ON_POOLED_DEVICE, a_copy_is_in_stream_order_and_its_source_is_kept_until_then)
{
    CUstream stream = new_stream(), other = new_stream();
    void *block = allocate(pool, SMALL, stream), *obstacle = allocate(pool, SMALL, stream);
    struct trap trap = {address_of(block), SMALL, stall(stream)};

    stamp(trap.block, SMALL, 7, stream);
    block = resized(pool, block, 4 * SMALL, stream);
    expect_no_early_reuse(pool, trap, other);
    expect_stamp(address_of(block), SMALL, 7);
    works(gpupool_free(pool, block, stream));
    works(gpupool_free(pool, obstacle, stream));
}

POOL_TEST(ON_PINNED, a_pinned_block_moves_with_what_its_stream_has_yet_to_write)
{
    CUstream stream = new_stream();
    CUdeviceptr source = new_block(SMALL);
    void *block = allocate(pool, SMALL, stream), *obstacle = allocate(pool, SMALL, stream);

    lift_soon(stall(stream));
    ok(cuMemsetD8Async(source, 7, SMALL, stream));
    ok(cuMemcpyDtoHAsync(block, source, SMALL, stream));
    block = resized(pool, block, 4 * SMALL, stream);
    ok(cuStreamSynchronize(stream));
    expect(is_filled(block, SMALL, 7));
    works(gpupool_free(pool, block, stream));
    works(gpupool_free(pool, obstacle, stream));
}

POOL_TEST(ON_DEVICE, a_copy_on_no_stream_follows_all_work_and_is_over_at_once)
{
    CUstream writer = new_stream(), reader = new_stream();
    CUdeviceptr result = new_block(SMALL);
    void *block = allocate(pool, SMALL, NULL), *obstacle = allocate(pool, SMALL, NULL);

    lift_soon(stall(writer));
    stamp(address_of(block), SMALL, 7, writer);
    block = resized(pool, block, 4 * SMALL, NULL);
    ok(cuMemcpyDtoDAsync(result, address_of(block), SMALL, reader));
    ok(cuStreamSynchronize(reader));
    expect_stamp(result, SMALL, 7);
    ok(cuMemFree(result));
    works(gpupool_free(pool, block, NULL));
    works(gpupool_free(pool, obstacle, NULL));
}

POOL_TEST(ON_POOLED_DEVICE, a_block_does_not_grow_early_into_a_pending_neighbour)
{
    CUstream stream = new_stream(), slow = new_stream();
    void *block = allocate(pool, SMALL, NULL), *next = allocate(pool, SMALL, NULL);
    struct trap trap = arm(next, SMALL, slow);

    works(gpupool_free(pool, next, slow));
    block = resized(pool, block, 2 * SMALL, stream);
    expect_safe_from(trap, address_of(block), 2 * SMALL, stream);
    works(gpupool_free(pool, block, stream));
}

POOL_TEST(ON_POOLED_DEVICE, a_cut_tail_waits_for_the_stream_and_for_recorded_uses)
{
    CUstream owner = new_stream(), user = new_stream();

    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        char *block = allocate(pool, 2 * SMALL, NULL);
        struct trap trap = arm(block + SMALL, SMALL, is_recorded ? user : owner);

        if (is_recorded)
            works(gpupool_record_use(pool, block, user));
        block = resized(pool, block, SMALL, owner);
        expect_no_early_reuse(pool, trap, is_recorded ? owner : user);
        works(gpupool_free(pool, block, NULL));
    }
}

POOL_TEST(ON_POOLED_DEVICE, the_old_place_of_a_block_waits_for_recorded_uses)
{
    CUstream owner = new_stream(), user = new_stream();
    void *block = allocate(pool, SMALL, NULL), *obstacle = allocate(pool, SMALL, NULL);
    struct trap trap = arm(block, SMALL, user);

    works(gpupool_record_use(pool, block, user));
    block = resized(pool, block, 4 * SMALL, owner);
    expect_no_early_reuse(pool, trap, owner);
    works(gpupool_free(pool, block, owner));
    works(gpupool_free(pool, obstacle, owner));
}
