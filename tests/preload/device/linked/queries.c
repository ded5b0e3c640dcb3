/* Questions about blocks and about the device, and the callers that get the driver's own blocks. */
#include <dlfcn.h>

#include "tests/preload/device/linked/support.h"

static uint64_t attribute_of(CUdeviceptr address, CUpointer_attribute attribute)
{
    uint64_t value = 0, again = 0;

    ok(cuPointerGetAttribute(&value, attribute, address));
    ok(cuPointerGetAttributes(1, &attribute, (void *[]){&again}, address));
    expect_that(value, ==, again);
    return value;
}

TEST(range_queries_describe_the_block)
{
    CUdeviceptr base;
    size_t size;

    use_device(0);
    new_block(SMALL);
    CUdeviceptr block = new_block(SMALL + 4), inside = block + SMALL;

    ok(cuMemGetAddressRange(&base, &size, inside));
    expect_that(base, ==, block);
    expect_that(size, ==, SMALL + 4);
    ok(cuMemGetAddressRange(NULL, NULL, block));
    expect_that(attribute_of(inside, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), ==, block);
    expect_that(attribute_of(inside, CU_POINTER_ATTRIBUTE_RANGE_SIZE), ==, SMALL + 4);
    expect_that(attribute_of(inside, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), ==, CU_MEMORYTYPE_DEVICE);

    ok(cuMemFree(block));
    refused(cuMemGetAddressRange(&base, &size, block), NOT_FOUND);
    refused(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, block), INVALID_VALUE);
}

TEST(a_buffer_id_is_never_reused)
{
    uint64_t ids[100];

    use_device(0);
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        CUdeviceptr block;

        ok(i % 3 ? cuMemAlloc(&block, SMALL)
                 : cuMemAllocManaged(&block, SMALL, CU_MEM_ATTACH_GLOBAL));
        ids[i] = attribute_of(block, CU_POINTER_ATTRIBUTE_BUFFER_ID);
        expect_that(attribute_of(block + 512, CU_POINTER_ATTRIBUTE_BUFFER_ID), ==, ids[i]);
        for (size_t earlier = 0; earlier < i; earlier++)
            expect(ids[earlier] != ids[i]);
        ok(cuMemFree(block));
    }
}

TEST(an_async_block_says_that_it_is_from_the_default_pool_even_in_an_arena, ARENA)
{
    use_device(0);
    expect_that(attribute_of(new_async_block(SMALL, NULL), CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), ==,
                default_pool(0));
}

static bool is_pooled_for(const char *library)
{
    void *block;

    ok(load_plugin(library)->allocate(&block, SMALL));
    return is_pooled((CUdeviceptr)block);
}

TEST(nccl_gets_the_drivers_own_blocks, ARENA)
{
    expect(!is_pooled_for("libnccl.so"));
    expect(is_pooled_for("libplugin.so") == under_library());
}

TEST(so_does_a_library_that_is_named, "GPUPOOL_BYPASS=libother,libplugin")
{
    expect(!is_pooled_for("libplugin.so"));
    expect(is_pooled(new_block(SMALL)) == under_library());
}

TEST(a_library_that_takes_an_unloaded_ones_place_is_not_mistaken_for_it)
{
    expect(!is_pooled_for("libnccl.so"));
    void *handle = dlopen("$ORIGIN/plugins/libnccl.so", RTLD_NOW);
    ok(dlclose(handle));
    ok(dlclose(handle));
    expect(is_pooled_for("libplugin.so") == under_library());
}

TEST(once_ucx_is_loaded_synchronous_allocations_are_forwarded, "GPUPOOL_LOG=summary",
     .says = "not pooled once UCX's CUDA support had been loaded")
{
    use_device(0);
    load_plugin("libplugin.so");
    CUdeviceptr earlier = new_block(SMALL);

    expect(is_pooled(earlier) == under_library());
    expect(dlopen("$ORIGIN/plugins/libuct_cuda.so", RTLD_NOW));
    expect(!is_pooled(new_block(SMALL)));
    expect(is_pooled(new_async_block(SMALL, NULL)) == under_library());
    ok(cuMemFree(earlier));
}

TEST(a_frameworks_cache_costs_nothing_extra_and_can_be_emptied_every_time,
     .says = "only the segments of its cache are recorded", .lines = 1)
{
    const struct plugin *cache = load_plugin("libc10_cuda.so");
    void *segments[8];

    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < COUNT_OF(segments); i++)
            ok(cache->allocate(&segments[i], (i + 1) * 6 * MIB));
        expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 216 * MIB);
        for (size_t i = 0; i < COUNT_OF(segments); i++)
            ok(cache->free(segments[i]));
        expect_that(SIMULATOR(gpusim_used_bytes)(0), ==, 0);
    }
}

TEST(a_framework_whose_caching_is_off_is_pooled, "PYTORCH_NO_CUDA_MEMORY_CACHING=1")
{
    expect(is_pooled_for("libc10_cuda.so") == under_library());
}

TEST(the_pools_free_bytes_count_as_free, "GPUPOOL_FRACTION=0.5")
{
    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    size_t before = free_bytes();
    CUdeviceptr block = new_block(64 * MIB);

    expect_that(before - free_bytes(), >=, 64 * MIB);
    expect_that(before - free_bytes(), <=, 66 * MIB);
    ok(cuMemFree(block));
    expect_that(before - free_bytes(), <=, 2 * MIB);
}

TEST(free_and_total_memory_are_clamped_to_the_limit, "GPUPOOL_LIMIT=100M", .library_only = true)
{
    size_t free, total;

    use_device(0);
    ok(cuDeviceTotalMem(&total, 0));
    expect_that(total, ==, 100 * MIB);
    for (size_t used = 0; used < 100 * MIB; used += 10 * MIB) {
        ok(cuMemGetInfo(&free, &total));
        expect_that(total, ==, 100 * MIB);
        expect_that(free, ==, total - used);
        new_async_block(10 * MIB, NULL);
    }
    expect_that(free_bytes(), ==, 0);
}

TEST(a_limit_above_the_device_changes_neither_figure, "GPUPOOL_LIMIT=1T")
{
    size_t total, own_total;

    use_device(0);
    ok(cuDeviceTotalMem(&total, 0));
    ok(DRIVERS_OWN(cuDeviceTotalMem_v2)(&own_total, 0));
    expect_that(total, ==, own_total);
    expect_that(free_bytes(), <=, total);
}

TEST(pytorchs_pinned_cache_is_not_pooled_again, "GPUPOOL_POOL=all")
{
    void *block;

    ok(load_plugin("libtorch_cuda.so")->allocate_pinned(&block, SMALL));
    expect(!is_pooled((CUdeviceptr)block));
    ok(load_plugin("libplugin.so")->allocate_pinned(&block, SMALL));
    expect(is_pooled((CUdeviceptr)block) == under_library());
    expect(is_pooled_for("libtorch_cuda.so") == under_library());
}

TEST(unloading_libraries_leaves_no_records_behind)
{
    size_t before = 0;

    skip_if_sanitized("the sanitizer keeps what the loader frees");
    use_device(0);
    load_plugin("libplugin.so");
    for (int round = 0; round < 1000; round++) {
        before = round == 100 ? resident_bytes() : before;
        ok(dlclose(dlopen("$ORIGIN/plugins/libnccl.so", RTLD_NOW)));
        ok(cuMemFreeAsync(new_async_block(SMALL, NULL), NULL));
    }
    expect_that(resident_bytes(), <, before + 2 * MIB);
}

TEST(attributes_agree_with_calls, ARENA)
{
    CUmemGenericAllocationHandle handle;

    use_device(0);
    CUdeviceptr block = new_async_block(SMALL, NULL);
    expect_that(attribute_of(block, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), ==, 0);
    refused(cuMemRetainAllocationHandle(&handle, (void *)block), INVALID_VALUE);
    refused(cuMemRetainAllocationHandle(&handle, (void *)new_block(SMALL)), INVALID_VALUE);
}

TEST(gaps_between_live_blocks_are_not_said_to_be_free, "GPUSIM_MEMORY=256M")
{
    CUdeviceptr blocks[64];

    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(MIB / 2);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        ok(cuMemFree(blocks[i]));
    new_block(free_bytes());
}

TEST(most_growths_do_not_ask_what_is_free)
{
    use_device(0);
    for (int i = 0; i < 20; i++)
        new_block(32 * MIB);
    expect_that(SIMULATOR(gpusim_calls)("cuMemGetInfo"), <=, 1);
}

static void keep_refusing(const char *query)
{
    SIMULATOR(gpusim_fail_named)(query, UINT64_MAX, CUDA_ERROR_NOT_SUPPORTED);
}

TEST(a_call_does_not_fail_because_a_query_of_ours_did)
{
    use_device(0);
    keep_refusing("cuMemGetInfo");
    CUdeviceptr pooled = new_async_block(SMALL, NULL);
    expect(is_pooled(pooled) == under_library());

    CUstream stream = new_stream();
    keep_refusing("cuStreamGetCtx");
    CUdeviceptr forwarded = new_async_block(SMALL, stream);
    expect(!is_pooled(forwarded));
    ok(cuMemFreeAsync(pooled, stream));
    begin_capture(stream);
    end_and_launch(stream);
    ok(cuMemFreeAsync(forwarded, stream));

    new_context(0);
    keep_refusing("cuCtxGetDevice");
    ok(cuMemFree(new_block(SMALL)));
}

TEST(a_green_context_is_not_taken_for_another_when_a_query_fails)
{
    CUcontext context, primary = use_device(0);

    keep_refusing("cuStreamGetGreenCtx");
    expect(is_pooled(new_block(SMALL)) == under_library());
    for (int round = 0; round < 2; round++) {
        CUgreenCtx green = new_green_context(&context);

        ok(cuCtxSetCurrent(context));
        CUdeviceptr block = new_block(SMALL);
        expect(!is_pooled(block));
        ok(cuCtxSetCurrent(primary));
        ok(cuGreenCtxDestroy(green));
        ok(cuMemFree(block));
        keep_refusing("cuStreamGetCtx");
    }
}
