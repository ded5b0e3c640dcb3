/* Which device and context a call works in, and contexts that end between calls. */
#include "tests/api/linked/subjects.h"

static CUcontext current_context(void)
{
    CUcontext context;

    ok(cuCtxGetCurrent(&context));
    return context;
}

static CUcontext context_of(const void *block)
{
    CUcontext context;

    ok(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, address_of(block)));
    return context;
}

/* Each kind of call, with no stream of the caller's making. */
static void exercise(gpupool_pool *pool)
{
    const CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        void *block;

        works(gpupool_allocate_zeroed(pool, 1, SMALL, streams[i], &block));
        works(gpupool_reallocate(pool, &block, 30 * MIB, streams[i]));
        works(gpupool_record_use(pool, block, CU_STREAM_LEGACY));
        expect_that(describe(block).size, ==, 30 * MIB);
        works(gpupool_free(pool, block, streams[i]));
    }
    expect_that(stats_of(pool).live, ==, 0);
    release(pool, NULL);
    expect_that(stats_of(pool).reserved, ==, 0);
}

TEST(the_first_call_needs_no_driver_call_before_it_and_leaves_no_context_current)
{
    for (gpupool_place place = 0; place >= GPUPOOL_MANAGED; place--) {
        if (place == GPUPOOL_HOST)
            continue;
        gpupool_pool *own = own_pool(.place = place);

        exercise(own);
        exercise(pool_of(place));
        works(gpupool_destroy(own));
        expect(current_context() == NULL);
    }
}

TEST(a_block_from_before_any_context_is_the_primary_ones)
{
    void *block = allocate(pool_of(0), SMALL, NULL);
    CUcontext primary = use_device(0);

    expect(context_of(block) == primary);
    write_pattern(block, SMALL, 1);
    expect(has_pattern(block, SMALL, 1));
}

POOL_TEST(ON_POOLED_DEVICE, streams_are_ordered_with_no_context_current)
{
    CUcontext context = current_context();
    CUstream slow = new_stream(), fast = new_stream();
    void *block = allocate(pool, SMALL, NULL);
    struct trap trap = arm(block, SMALL, slow);

    ok(cuCtxSetCurrent(NULL));
    works(gpupool_record_use(pool, block, slow));
    works(gpupool_free(pool, block, fast));
    block = allocate(pool, SMALL, fast);
    expect(current_context() == NULL);
    ok(cuCtxSetCurrent(context));
    expect_safe_from(trap, address_of(block), SMALL, fast);
    works(gpupool_free(pool, block, fast));
}

TEST(a_pool_serves_its_own_device_whichever_is_current, TWO_DEVICES)
{
    use_second_device();
    CUcontext first = use_device(0);
    gpupool_pool *pools[] = {pool_of(1), own_pool(.place = 1)};

    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        exercise(pools[i]);
        for (int on_stream = 0; on_stream < 2; on_stream++) {
            void *block = allocate(pools[i], SMALL, on_stream ? CU_STREAM_LEGACY : NULL);

            expect(device_of(address_of(block)) == 1 && describe(block).place == 1);
            fails(gpupool_free(pool_of(0), block, NULL), UNKNOWN_BLOCK);
        }
        expect(current_context() == first);
    }
    expect_that(stats_of(pool_of(0)).peak_reserved, ==, 0);
}

POOL_TEST(ON_POOLED_DEVICE, reuse_waits_for_a_use_on_another_device, TWO_DEVICES " " QUIET)
{
    CUcontext home = current_context();
    CUstream owner = new_stream();
    void *block = allocate(pool, SMALL, NULL);

    use_second_device();
    CUstream user = new_stream();
    struct trap trap = {address_of(block), SMALL, stall(user)};
    ok(cuMemcpyAsync(trap.block, address_of(allocate(pool_of(1), SMALL, user)), SMALL, user));
    works(gpupool_record_use(pool, block, user));
    ok(cuCtxSetCurrent(home));
    works(gpupool_free(pool, block, owner));
    expect(let_run(owner));
    expect_no_early_reuse(pool, trap, owner);
}

POOL_TEST(ON_POOLED_PINNED, any_device_may_copy_to_pinned_memory_and_free_it, TWO_DEVICES)
{
    void *block = allocate(pool, SMALL, NULL);

    use_second_device();
    CUstream stream = new_stream();
    CUdeviceptr source = new_block(SMALL);
    struct stall held = stall(stream);

    ok(cuMemcpyDtoHAsync(block, source, SMALL, stream));
    works(gpupool_free(pool, block, stream));
    block = memset(allocate(pool, SMALL, stream), 3, SMALL);
    lift(held);
    ok(cuStreamSynchronize(stream));
    expect(is_filled(block, SMALL, 3));
    works(gpupool_free(pool, block, NULL));
}

TEST(a_call_works_in_the_current_context_and_a_pool_stays_in_its_own)
{
    CUcontext primary = use_device(0), mine = new_context(0);
    gpupool_pool *pool = own_pool(.place = 0);
    void *shared = allocate(pool_of(0), SMALL, NULL);

    expect(context_of(shared) == mine);
    ok(cuCtxSetCurrent(primary));
    void *own = allocate(pool, SMALL, NULL);
    expect(context_of(own) == mine);
    expect(context_of(allocate(pool_of(0), SMALL, NULL)) == primary);
    works(gpupool_free(pool, own, NULL));
    works(gpupool_free(pool_of(0), shared, NULL));
    works(gpupool_destroy(pool));
    expect(current_context() == primary);
}

/* Leaves idle chunks, pending frees and recorded uses for the context's end to find. */
static void use_and_leave(gpupool_pool *pool, uint64_t seed)
{
    CUstream stream = new_stream(), user = new_stream();
    void *plain = allocate(pool, SMALL, NULL), *ordered = allocate(pool, SMALL, stream);

    ok(cuStreamSynchronize(stream));
    write_pattern(plain, SMALL, seed);
    write_pattern(ordered, SMALL, seed + 1);
    expect(has_pattern(plain, SMALL, seed) && has_pattern(ordered, SMALL, seed + 1));
    works(gpupool_free(pool, plain, NULL));
    works(gpupool_record_use(pool, ordered, user));
    works(gpupool_free(pool, ordered, stream));
    works(gpupool_free(pool, allocate(pool, SMALL, stream), stream));
    ok(cuCtxSynchronize());
}

#define ON_DEFAULTS(name, settings)                                        \
    ON_DEFAULT_DEVICE(name, settings)                                      \
    ON(name, the_default_managed_pool, GPUPOOL_MANAGED, DEFAULT, settings) \
    ON(name, the_default_pinned_pool, GPUPOOL_PINNED, DEFAULT, settings)

POOL_TEST(ON_DEFAULTS, a_reset_between_uses_is_survived)
{
    for (uint64_t round = 0; round < 3; round++) {
        use_and_leave(pool, round);
        ok(cuDevicePrimaryCtxReset(0));
        use_device(0);
    }
}

POOL_TEST(ON_DEFAULTS, a_call_may_be_the_first_after_a_reset)
{
    ok(cuCtxSetCurrent(NULL));
    works(gpupool_free(pool, allocate(pool, SMALL, NULL), NULL));
    ok(cuDevicePrimaryCtxReset(0));
    void *block = allocate(pool, SMALL, NULL);

    use_device(0);
    write_pattern(block, SMALL, 1);
    works(gpupool_free(pool, block, NULL));
}

POOL_TEST(ON_DEFAULTS, contexts_may_come_and_go)
{
    for (uint64_t round = 0; round < 3; round++) {
        CUcontext context = new_context(0);

        use_and_leave(pool, round);
        ok(cuCtxDestroy(context));
    }
    use_and_leave(pool, 9);
}

POOL_TEST(ON_DEFAULTS, a_block_that_a_reset_took_is_no_longer_live)
{
    void *block = allocate(pool, SMALL, NULL);

    if (is_over_one_range())
        skip("a range's blocks outlive their context");
    ok(cuDevicePrimaryCtxReset(0));
    use_device(0);
    fails(gpupool_free(pool, block, NULL), UNKNOWN_BLOCK);
    use_and_leave(pool, 1);
}

POOL_TEST(ON_POOLED_PINNED, frees_and_uses_on_a_device_that_is_reset_are_over, TWO_DEVICES)
{
    CUcontext home = current_context();
    void *used = allocate(pool, SMALL, NULL), *freed = allocate(pool, SMALL, NULL);

    use_second_device();
    works(gpupool_record_use(pool, used, new_stream()));
    works(gpupool_free(pool, freed, new_stream()));
    ok(cuDevicePrimaryCtxReset(1));
    ok(cuCtxSetCurrent(home));
    works(gpupool_free(pool, used, new_stream()));
    works(gpupool_free(pool, allocate(pool, LARGE, NULL), NULL));
}

TEST(pools_of_ones_own_work_before_and_after_a_reset)
{
    for (uint64_t round = 0; round < 3; round++) {
        use_device(0);
        gpupool_pool *pool = own_pool(.place = 0);

        use_and_leave(pool, round);
        works(gpupool_destroy(pool));
        ok(cuDevicePrimaryCtxReset(0));
    }
}

TEST(a_block_that_a_reset_took_does_not_free_the_next_at_its_address)
{
    use_device(0);
    void *block = allocate(pool_of(0), 2 * MIB, NULL);

    ok(cuDevicePrimaryCtxReset(0));
    use_device(0);
    CUdeviceptr programs = new_block(2 * MIB);
    fails(gpupool_describe(block, &(gpupool_block_info){0}), UNKNOWN_BLOCK);
    fails(gpupool_free(pool_of(0), block, NULL), UNKNOWN_BLOCK);
    ok(cuMemFree(programs));
}

TEST(a_scope_that_a_reset_emptied_does_not_free_the_next_scopes_backing)
{
    gpupool_scope *scopes[2];
    gpupool_scope_info info;

    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        use_device(0);
        ok(cuDevicePrimaryCtxReset(0));
        use_device(0);
        works(gpupool_scope_create(pool_of(GPUPOOL_PINNED), "scope", &(gpupool_field){64, 0}, 1, 0,
                                   NULL, &scopes[i]));
    }
    works(gpupool_scope_drop(scopes[0], NULL));
    works(gpupool_scope_describe(scopes[1], &info));
    expect_that(describe(info.backing).size, ==, 64);
}

TEST(a_callers_upstream_gets_its_chunks_back_after_a_reset)
{
    use_device(0);
    gpupool_pool *pool = own_pool(.place = GPUPOOL_PINNED, .initial = MIB,
                                  .upstream = upstream_of(pool_of(GPUPOOL_HOST)));
    gpupool_streams *streams;
    gpupool_stream stream;

    works(gpupool_streams_create(0, 1, &streams));
    ok(cuDevicePrimaryCtxReset(0));
    works(gpupool_destroy(pool));
    expect_that(stats_of(pool_of(GPUPOOL_HOST)).live, ==, 0);
    fails(gpupool_streams_get(streams, 0, &stream), INVALID_ARGUMENT);
    works(gpupool_streams_destroy(streams));
}

TEST(freeing_null_makes_no_context)
{
    int is_active;

    works(gpupool_free(pool_of(0), NULL, NULL));
    works(gpupool_free(pool_of(GPUPOOL_PINNED), NULL, CU_STREAM_LEGACY));
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &is_active));
    expect(!is_active);
}
