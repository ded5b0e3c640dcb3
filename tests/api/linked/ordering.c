/* Stream order: nobody gets a block while earlier work can still touch it. A call that wrongly
 * waits for a stalled stream shows as a time-out. */
#include "tests/api/linked/subjects.h"

static struct trap freed_behind_a_stall(gpupool_pool *pool, size_t size, CUstream stream)
{
    void *block = allocate(pool, size, stream);
    struct trap trap = arm(block, size, stream);

    works(gpupool_free(pool, block, stream));
    return trap;
}

POOL_TEST(ON_POOLED_DEVICE, a_stream_reuses_its_own_block_at_once)
{
    CUstream streams[] = {new_stream(), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        struct trap trap = freed_behind_a_stall(pool, SMALL, streams[i]);
        void *block = allocate(pool, SMALL, streams[i]);

        expect_that(block, ==, trap.block);
        expect_safe_from(trap, trap.block, SMALL, streams[i]);
        works(gpupool_free(pool, block, NULL));
    }
}

POOL_TEST(ON_POOLED_DEVICE, another_stream_never_gets_a_block_early)
{
    CUstream streams[] = {new_stream(), new_stream(), CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        CUstream next = streams[(i + 1) % COUNT_OF(streams)];

        expect_no_early_reuse(pool, freed_behind_a_stall(pool, SMALL, streams[i]), next);
        expect_no_early_reuse(pool, freed_behind_a_stall(pool, LARGE, streams[i]), next);
    }
}

POOL_TEST(ON_POOLED_DEVICE, a_block_on_no_stream_is_ready_for_anyone)
{
    expect_no_early_reuse(pool, freed_behind_a_stall(pool, SMALL, new_stream()), NULL);
    expect_no_early_reuse(pool, freed_behind_a_stall(pool, LARGE, CU_STREAM_LEGACY), NULL);
}

POOL_TEST(ON_DEVICE, a_free_on_no_stream_waits_for_the_device)
{
    CUstream stream = new_stream();
    void *block = allocate(pool, SMALL, stream);
    struct trap trap = arm(block, SMALL, stream);

    lift_soon(trap.stall);
    works(gpupool_free(pool, block, NULL));
    expect(is_lifted(trap.stall));
}

POOL_TEST(ON_POOLED_DEVICE, a_block_may_be_freed_on_a_stream_that_did_not_allocate_it)
{
    CUstream owner = new_stream(), user = new_stream();
    void *block = allocate(pool, SMALL, owner);

    follow(user, owner);
    struct trap trap = arm(block, SMALL, user);
    works(gpupool_free(pool, block, user));
    expect_no_early_reuse(pool, trap, owner);

    block = allocate(pool, SMALL, NULL);
    trap = arm(block, SMALL, user);
    works(gpupool_free(pool, block, user));
    expect_no_early_reuse(pool, trap, NULL);
}

static void use_elsewhere(gpupool_pool *pool, size_t size, CUstream owner, CUstream taker)
{
    CUstream user = new_stream(), idle = new_stream();
    void *block = allocate(pool, size, owner);

    follow(user, owner);
    struct trap trap = arm(block, size, user);
    works(gpupool_record_use(pool, block, user));
    works(gpupool_record_use(pool, block, idle));
    expect(describe(block).stream == owner);
    works(gpupool_free(pool, block, owner));
    expect(let_run(owner) && let_run(idle));
    expect_no_early_reuse(pool, trap, taker);
}

POOL_TEST(ON_POOLED_DEVICE, reuse_waits_for_a_recorded_use_and_nothing_else_does)
{
    CUstream owner = new_stream();

    use_elsewhere(pool, SMALL, owner, owner);
    use_elsewhere(pool, LARGE, owner, owner);
    use_elsewhere(pool, SMALL, owner, new_stream());
    use_elsewhere(pool, SMALL, owner, NULL);
}

POOL_TEST(ON_POOLED_DEVICE, a_second_record_on_a_stream_covers_its_later_work)
{
    CUstream owner = new_stream(), user = new_stream();
    void *block = allocate(pool, SMALL, owner);

    follow(user, owner);
    works(gpupool_record_use(pool, block, user));
    ok(cuStreamSynchronize(user));
    struct trap trap = arm(block, SMALL, user);
    works(gpupool_record_use(pool, block, user));
    works(gpupool_free(pool, block, owner));
    expect_no_early_reuse(pool, trap, owner);
}

/* Work that comes after the record is not a use, and may be waiting for the owner. */
POOL_TEST(ON_POOLED_DEVICE, a_record_does_not_cover_later_work)
{
    CUstream owner = new_stream(), user = new_stream();
    void *block = allocate(pool, LARGE, owner);

    works(gpupool_record_use(pool, block, user));
    struct stall held = stall(user);
    works(gpupool_free(pool, block, owner));
    block = allocate(pool, LARGE, owner);
    stamp(address_of(block), LARGE, 1, owner);
    ok(cuStreamSynchronize(owner));
    lift(held);
    works(gpupool_free(pool, block, owner));
}

POOL_TEST(ON_DEVICE, blocks_with_recorded_uses_come_back_into_use)
{
    CUstream owner = new_stream(), user = new_stream();

    for (int round = 0; round < 200; round++) {
        void *block = allocate(pool, 8 * MIB, owner);

        follow(user, owner);
        stamp(address_of(block), 8 * MIB, round, user);
        works(gpupool_record_use(pool, block, user));
        works(gpupool_free(pool, block, owner));
        ok(cuCtxSynchronize());
    }
    expect_that(stats_of(pool).peak_reserved, <=, FIXED_SIZE);
}

POOL_TEST(ON_POOLED_DEVICE, reuse_waits_for_every_holder)
{
    CUstream holders[] = {new_stream(), new_stream(), new_stream()};

    for (size_t slow = 0; slow < COUNT_OF(holders); slow++) {
        void *block = allocate(pool, SMALL, NULL);
        struct trap trap = arm(block, SMALL, holders[slow]);

        works(gpupool_retain(pool, block));
        works(gpupool_retain(pool, block));
        for (size_t i = 0; i < COUNT_OF(holders); i++)
            works(gpupool_free(pool, block, holders[i]));
        expect(let_run(holders[(slow + 1) % 3]) && let_run(holders[(slow + 2) % 3]));
        expect_no_early_reuse(pool, trap, holders[slow == 2 ? 0 : 2]);
    }
}

/* It may have used the block anywhere, so the last holder's stream says nothing of its work. */
POOL_TEST(ON_DEVICE, reuse_waits_for_a_holder_that_names_no_stream)
{
    CUstream last = new_stream();
    void *block = allocate(pool, SMALL, NULL);
    struct trap trap = arm(block, SMALL, new_stream());

    works(gpupool_retain(pool, block));
    lift_soon(trap.stall);
    works(gpupool_free(pool, block, NULL));
    works(gpupool_free(pool, block, last));
    expect_no_early_reuse(pool, trap, last);
}

POOL_TEST(ON_POOLED_DEVICE, zeroing_comes_after_the_old_work_and_before_the_new)
{
    CUstream stream = new_stream();
    struct trap trap = freed_behind_a_stall(pool, SMALL, stream);
    void *block;

    works(gpupool_allocate_zeroed(pool, 1, SMALL, stream, &block));
    ok(cuMemsetD8Async(address_of(block), 0, 4, stream));
    lift(trap.stall);
    ok(cuStreamSynchronize(stream));
    expect(is_zero(block, SMALL));
    works(gpupool_free(pool, block, stream));

    works(gpupool_allocate_zeroed(pool, 1, SMALL, NULL, &block));
    stamp(address_of(block), SMALL, 5, stream);
    ok(cuStreamSynchronize(stream));
    ok(cuCtxSynchronize());
    expect_stamp(address_of(block), SMALL, 5);
    works(gpupool_free(pool, block, stream));
}

static CUstream replace(CUstream stream)
{
    ok(cuStreamDestroy(stream));
    stream = new_stream();
    ok(cuStreamSynchronize(stream));
    return stream;
}

POOL_TEST(ON_POOLED_DEVICE, a_free_stays_pending_though_its_streams_handle_is_reused)
{
    CUstream stream = new_stream();

    for (size_t size = SMALL; size <= LARGE; size *= 32) {
        struct trap trap = freed_behind_a_stall(pool, size, stream);

        stream = replace(stream);
        expect_no_early_reuse(pool, trap, stream);
    }
}

POOL_TEST(ON_POOLED_DEVICE, a_use_stays_pending_though_its_streams_handle_is_reused)
{
    CUstream user = new_stream();
    void *block = allocate(pool, SMALL, NULL);
    struct trap trap = arm(block, SMALL, user);

    works(gpupool_record_use(pool, block, user));
    user = replace(user);
    works(gpupool_record_use(pool, block, user));
    works(gpupool_free(pool, block, user));
    expect_no_early_reuse(pool, trap, user);
}

POOL_TEST(ON_DEVICE, no_stream_is_used_after_the_call_that_names_it)
{
    CUstream last = new_stream(), doomed[] = {new_stream(), new_stream(), new_stream()};
    void *block = allocate(pool, LARGE, doomed[0]);

    works(gpupool_free(pool, allocate(pool, LARGE, doomed[0]), doomed[0]));
    follow(last, doomed[0]);
    works(gpupool_retain(pool, block));
    works(gpupool_record_use(pool, block, doomed[1]));
    works(gpupool_free(pool, block, doomed[2]));
    for (size_t i = 0; i < COUNT_OF(doomed); i++)
        ok(cuStreamDestroy(doomed[i]));
    works(gpupool_free(pool, block, last));
    works(gpupool_free(pool, allocate(pool, 2 * LARGE, last), last));
    ok(cuStreamDestroy(last));
}

POOL_TEST(ON_DEVICE, short_lived_streams_leave_no_memory_behind)
{
    for (int round = 0; round < 500; round++) {
        CUstream stream = new_stream();
        void *block = allocate(pool, 4 * MIB, stream);

        stamp(address_of(block), 4 * MIB, 1, stream);
        works(gpupool_free(pool, block, stream));
        ok(cuStreamDestroy(stream));
    }
    expect_that(stats_of(pool).peak_reserved, <=, FIXED_SIZE);
}

struct handover {
    gpupool_pool *pool;
    struct trap trap;
};

static void set_trap_on_own_stream(void *argument)
{
    struct handover *handover = argument;

    handover->trap = freed_behind_a_stall(handover->pool, SMALL, CU_STREAM_PER_THREAD);
}

static void allocate_on_own_stream(void *argument)
{
    const struct handover *handover = argument;

    ok(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    expect_no_early_reuse(handover->pool, handover->trap, CU_STREAM_PER_THREAD);
}

POOL_TEST(ON_POOLED_DEVICE, each_thread_has_a_per_thread_stream_of_its_own)
{
    struct handover handover = {.pool = pool};

    set_trap_on_own_stream(&handover);
    on_new_thread(allocate_on_own_stream, &handover);

    (void)SIMULATOR(gpusim_calls); /* a real driver may hold the thread until its stream is idle */
    on_new_thread(set_trap_on_own_stream, &handover);
    on_new_thread(allocate_on_own_stream, &handover);
}

/* The only memory is the trap's, so it must be waited for, and not refused. */
static void take_all_from_a_stalled_stream(CUstream taker, bool is_recorded)
{
    gpupool_pool *pool = fixed_pool(0, 2 * MIB);
    CUstream slow = new_stream();
    void *block = allocate(pool, 2 * MIB, NULL);
    struct trap trap = arm(block, 2 * MIB, slow);

    if (is_recorded)
        works(gpupool_record_use(pool, block, slow));
    works(gpupool_free(pool, block, is_recorded ? new_stream() : slow));
    lift_soon(trap.stall);
    expect_no_early_reuse(pool, trap, taker);
    works(gpupool_destroy(pool));
}

TEST(a_full_pool_waits_for_its_pending_frees)
{
    use_device(0);
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        take_all_from_a_stalled_stream(new_stream(), is_recorded);
        take_all_from_a_stalled_stream(NULL, is_recorded);
    }
}

TEST(a_merged_block_keeps_the_obligations_of_both_halves)
{
    use_device(0);
    gpupool_pool *pool = fixed_pool(0, 2 * MIB);
    CUstream slow = new_stream(), fast = new_stream();
    void *right = allocate(pool, MIB, fast);
    struct trap trap = freed_behind_a_stall(pool, MIB, slow);

    works(gpupool_free(pool, right, fast));
    lift_soon(trap.stall);
    expect_safe_from(trap, address_of(allocate(pool, 2 * MIB, fast)), 2 * MIB, fast);
}

TEST(the_free_of_an_unpooled_block_waits_for_its_stream_and_its_uses)
{
    use_device(0);
    gpupool_pool *pool = own_pool(.is_unpooled = true);
    CUstream owner = new_stream(), user = new_stream();

    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        void *block = allocate(pool, SMALL, NULL);
        struct trap trap = arm(block, SMALL, is_recorded ? user : owner);

        works(gpupool_record_use(pool, block, user));
        lift_soon(trap.stall);
        works(gpupool_free(pool, block, owner));
        expect(is_lifted(trap.stall) && stats_of(pool).reserved == 0);
    }
}

static void upload_and_free(gpupool_pool *pool, bool is_recorded)
{
    CUstream stream = new_stream(), copier = is_recorded ? new_stream() : stream;
    CUdeviceptr target = new_block(SMALL);
    void *source = memset(allocate(pool, SMALL, stream), 1, SMALL);
    struct stall held = stall(copier);

    ok(cuMemcpyHtoDAsync(target, source, SMALL, copier));
    if (is_recorded)
        works(gpupool_record_use(pool, source, copier));
    works(gpupool_free(pool, source, stream));
    void *next = memset(allocate(pool, SMALL, stream), 2, SMALL);
    lift(held);
    ok(cuCtxSynchronize());
    expect_stamp(target, SMALL, 0x01010101);
    works(gpupool_free(pool, next, stream));
}

POOL_TEST(ON_POOLED_PINNED, the_cpu_never_gets_memory_that_a_copy_has_yet_to_read)
{
    upload_and_free(pool, false);
    upload_and_free(pool, true);
}
