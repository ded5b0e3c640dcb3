/* The driver's memory pools: the default one, which we stand in for, and the program's own. */
#include "tests/preload/device/linked/support.h"

#define ATTRIBUTE(name) attribute_of(default_pool(0), CU_MEMPOOL_ATTR_##name)

static uint64_t attribute_of(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value;

    ok(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static void set_attribute(CUmemPool_attribute attribute, cuuint64_t value)
{
    ok(cuMemPoolSetAttribute(default_pool(0), attribute, &value));
}

static void watch_gauges(void)
{
    use_device(0);
    CUdeviceptr first = new_async_block(3 * MIB, NULL), second = new_async_block(4 * MIB, NULL);

    new_block(5 * MIB);
    expect_that(ATTRIBUTE(USED_MEM_CURRENT), ==, 7 * MIB);
    expect_that(ATTRIBUTE(RESERVED_MEM_CURRENT), >=, 7 * MIB);
    ok(cuMemFreeAsync(first, NULL));
    ok(cuStreamSynchronize(NULL));
    expect_that(ATTRIBUTE(USED_MEM_CURRENT), ==, 4 * MIB);
    expect_that(ATTRIBUTE(USED_MEM_HIGH), ==, 7 * MIB);
    expect_that(ATTRIBUTE(RESERVED_MEM_HIGH), >=, 7 * MIB);

    set_attribute(CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0);
    new_async_block(MIB, NULL);
    ok(cuMemFreeAsync(second, NULL));
    expect_that(ATTRIBUTE(USED_MEM_HIGH), ==, 5 * MIB);
}

TEST(the_default_pools_figures_take_in_what_we_serve)
{
    watch_gauges();
}

TEST(the_default_pools_figures_take_in_what_an_arena_serves, ARENA)
{
    watch_gauges();
}

/* As PyTorch's async backend does, from its start to each empty_cache(). */
TEST(the_release_threshold_keeps_memory_and_a_trim_gives_it_back_every_time)
{
    use_device(0);
    set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX);
    for (int round = 0; round < 3; round++) {
        ok(cuMemFreeAsync(new_async_block(512 * MIB, NULL), NULL));
        ok(cuMemFreeAsync(new_async_block(SMALL, NULL), NULL));
        ok(cuCtxSynchronize());
        expect_that(ATTRIBUTE(RESERVED_MEM_CURRENT), >=, 512 * MIB);
        ok(cuMemPoolTrimTo(default_pool(0), 128 * MIB));
        expect_that(ATTRIBUTE(RESERVED_MEM_CURRENT), >=, 128 * MIB);
        ok(cuMemPoolTrimTo(default_pool(0), 0));
        expect_that(ATTRIBUTE(RESERVED_MEM_CURRENT), ==, 0);
    }
    set_attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0);
    expect_that(ATTRIBUTE(RESERVED_MEM_HIGH), ==, 0);
}

TEST(keeping_nothing_gives_memory_back_at_each_kind_of_synchronisation, "GPUPOOL_KEEP=0")
{
    CUevent event;

    use_device(0);
    CUstream stream = new_stream();
    ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (int kind = 0; kind < 3; kind++) {
        ok(cuMemFreeAsync(new_async_block(SMALL, stream), stream));
        ok(cuEventRecord(event, stream));
        ok(kind == 0 ? cuStreamSynchronize(stream) : cuEventSynchronize(event));
        ok(kind == 1 ? cuCtxSynchronize() : CUDA_SUCCESS);
        ok(cuMemFree(new_block(SMALL)));
        expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 0);
    }
}

TEST(a_size_to_keep_is_honoured, "GPUPOOL_KEEP=500M", .library_only = true)
{
    CUdeviceptr blocks[4];

    needs_chunks("a range keeps the very size");
    use_device(0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(200 * MIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        ok(cuMemFree(blocks[i]));
    expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 400 * MIB);
}

TEST(a_probe_neither_stays_in_the_pool_nor_trains_it_nor_passes_for_a_failure, "GPUPOOL_LIMIT=4G")
{
    use_device(0);
    new_async_block(3 * MIB, NULL);
    for (int round = 0; round < 3; round++) {
        CUdeviceptr block;

        for (size_t guess = free_bytes(); cuMemAllocAsync(&block, guess, NULL) != CUDA_SUCCESS;)
            guess /= 2;
        ok(cuMemFreeAsync(block, NULL));
        ok(cuStreamSynchronize(NULL));
        expect_that(SIMULATOR(gpusim_used_bytes)(0), <=, 64 * MIB);
    }
}

static void share_with_peer(bool peer_comes_first)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    if (peer_comes_first)
        use_second_device();
    (void)SIMULATOR(gpusim_calls);
    CUcontext owner = use_device(0);
    CUdeviceptr block = new_async_block(SMALL, NULL);
    ok(cuCtxSynchronize());
    ok(cuMemPoolSetAccess(default_pool(0), &access, 1));

    use_second_device();
    stamp(block, SMALL, 2, NULL);
    ok(cuCtxSynchronize());
    refused(cuCtxDisablePeerAccess(owner), PEER_ACCESS_NOT_ENABLED);
    ok(cuCtxEnablePeerAccess(owner, 0));
    refused(cuCtxEnablePeerAccess(owner, 0), PEER_ACCESS_ALREADY_ENABLED);
    ok(cuCtxDisablePeerAccess(owner));
    expect_stamp(block, SMALL, 2);
}

TEST(access_to_the_default_pool_covers_our_blocks, TWO_DEVICES)
{
    share_with_peer(true);
}

TEST(access_to_the_default_pool_becomes_peer_access_to_an_arena, TWO_DEVICES " " ARENA)
{
    share_with_peer(true);
}

TEST(access_to_an_arena_extends_to_contexts_that_come_later, TWO_DEVICES " " ARENA)
{
    share_with_peer(false);
}

TEST(the_default_pools_reuse_flags_are_respected)
{
    int off = 0;

    use_device(0);
    CUstream first = new_stream(), second = new_stream();
    ok(cuMemPoolSetAttribute(default_pool(0), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                             &off));
    new_async_block(SMALL, second);
    struct trap trap = set_trap(new_async_block(LARGE, first), LARGE, first);
    stamp(new_async_block(LARGE, second), LARGE, 1, second);
    expect(let_run(second));

    ok(cuMemPoolSetAttribute(default_pool(0), CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &off));
    lift(trap.stall);
    expect(let_run(first));
    expect(!under_library() || new_async_block(LARGE, second) != trap.block);
}

TEST(async_calls_are_served_only_while_the_default_pool_is_current)
{
    CUdeviceptr named;

    use_device(0);
    CUmemoryPool own = new_pool(0);
    ok(cuMemAllocFromPoolAsync(&named, SMALL, default_pool(0), NULL));
    expect(is_pooled(named) == under_library());

    ok(cuDeviceSetMemPool(0, own));
    CUdeviceptr block = new_async_block(SMALL, NULL);
    expect_that(attribute_of(own, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), ==, SMALL);
    ok(cuMemFreeAsync(block, NULL));
    ok(cuMemFreeAsync(named, NULL));
    ok(cuMemPoolDestroy(own));
    expect(is_pooled(new_async_block(SMALL, NULL)) == under_library());
}

TEST(a_programs_own_pool_serves_its_own_blocks)
{
    CUdeviceptr block;

    use_device(0);
    CUmemoryPool own = new_pool(0);
    ok(cuMemAllocFromPoolAsync(&block, SMALL, own, NULL));
    expect_that(attribute_of(own, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), ==, SMALL);
    expect_that(ATTRIBUTE(USED_MEM_HIGH), ==, 0);
    ok(cuMemFreeAsync(block, NULL));
    expect_that(attribute_of(own, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), ==, 0);
}

TEST(a_programs_own_pool_is_charged_to_the_pools_device, TWO_DEVICES " GPUPOOL_LIMIT=64M",
     .library_only = true, .says = "out of memory on device 1")
{
    CUdeviceptr block;

    use_second_device();
    use_device(0);
    CUmemoryPool foreign = new_pool(1);
    ok(cuMemAllocFromPoolAsync(&block, 60 * MIB, foreign, NULL));
    new_block(60 * MIB);
    refused(cuMemAllocFromPoolAsync(&block, 6 * MIB, foreign, NULL), OUT_OF_MEMORY);
}

static void count_idle_memory_once(void)
{
    size_t free, total;

    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    for (int keeps = 0; keeps < 2; keeps++) {
        set_attribute(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, keeps ? UINT64_MAX : 0);
        ok(cuMemFreeAsync(new_async_block(40 * MIB, NULL), NULL));
        ok(cuCtxSynchronize());
        ok(cuMemGetInfo(&free, &total));
        expect_that(free + ATTRIBUTE(RESERVED_MEM_CURRENT), ==, total);
        expect(keeps ? free < total : free == total);
    }
    ok(cuMemFreeAsync(new_async_block(free, NULL), NULL));
    ok(cuCtxSynchronize());
    ok(cuMemGetInfo(&free, &total));
    expect_that(free + ATTRIBUTE(RESERVED_MEM_CURRENT), <=, total);
}

TEST(idle_memory_is_free_or_reserved_but_not_both)
{
    count_idle_memory_once();
}

TEST(idle_memory_is_counted_once_under_a_limit_too, "GPUPOOL_LIMIT=1G")
{
    count_idle_memory_once();
}

TEST(the_reserved_high_fits_in_the_device, "GPUSIM_MEMORY=1G")
{
    size_t total;

    use_device(0);
    ok(cuDeviceTotalMem(&total, 0));
    ok(cuMemFreeAsync(new_async_block(900 * MIB, NULL), NULL));
    ok(cuCtxSynchronize());
    for (int i = 0; i < 8; i++)
        new_async_block(100 * MIB, NULL);
    expect_that(ATTRIBUTE(RESERVED_MEM_HIGH), >=, 900 * MIB);
    expect_that(ATTRIBUTE(RESERVED_MEM_HIGH), <=, total);
}

/* ComfyUI takes what is reserved and not used for room that it can have. */
TEST(synchronous_blocks_are_not_the_default_pools_spare_room)
{
    use_device(0);
    new_async_block(SMALL, NULL);
    new_block(LARGE);
    expect_that(ATTRIBUTE(RESERVED_MEM_CURRENT), >=, SMALL);
    expect_that(ATTRIBUTE(RESERVED_MEM_CURRENT), <, LARGE);
}
