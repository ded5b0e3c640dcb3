/* Device memory: its account, its errors, pools, contexts, and the objects that take some. */
#include "tests/sim/support.h"

#include <signal.h>

TEST(all_of_a_large_device_can_be_allocated, .environment = "GPUSIM_MEMORY=80G")
{
    size_t free_bytes, total;
    CUdeviceptr extra;

    use_device(0);
    CUdeviceptr block = new_block(80 * 1024 * MIB);
    ok(cuMemGetInfo(&free_bytes, &total));
    expect(free_bytes == 0 && total == 80 * 1024 * MIB);
    refused(cuMemAlloc(&extra, 1), OUT_OF_MEMORY);
    ok(cuMemFree(block));
    ok(cuMemAlloc(&extra, 1));
}

TEST(small_blocks_share_a_page_and_none_starts_as_zero)
{
    use_device(0);
    CUdeviceptr first = new_block(4), second = new_block(4), large = new_block(PAGE + 1);

    expect(first % 512 == 0 && second == first + 512 && large % PAGE == 0);
    expect(peek(first) != 0 && peek(large) != 0);
    expect_that(gpusim_used_bytes(0), ==, 3 * PAGE);
}

static int read_freed_memory(uint64_t size)
{
    use_device(0);
    CUdeviceptr block = new_block(size);
    ok(cuMemFree(block));
    return (int)peek(block);
}

TEST(a_freed_page_is_inaccessible)
{
    expect_that(outcome_of(spawn(read_freed_memory, PAGE)), ==, -SIGSEGV);
}

TEST(misuse_gets_the_drivers_codes)
{
    CUdeviceptr block;

    refused(cuMemAlloc(&block, 1), NOT_INITIALIZED);
    ok(cuInit(0));
    refused(cuMemAlloc(&block, 1), INVALID_CONTEXT);
    use_device(0);
    refused(cuMemAlloc(&block, 0), INVALID_VALUE);
    refused(cuMemAlloc(NULL, 1), INVALID_VALUE);
    refused(cuMemAlloc(&block, SIZE_MAX), OUT_OF_MEMORY);
    refused(cuMemAllocAsync(&block, SIZE_MAX, NULL), OUT_OF_MEMORY);
    block = new_block(1024);
    refused(cuMemsetD8(block, 0, 1025), INVALID_VALUE);
    refused(cuMemFree(block + 512), INVALID_VALUE);
    ok(cuMemFree(0));
    ok(cuMemFree(block));
    refused(cuMemFree(block), INVALID_VALUE);
}

TEST(an_address_is_reused_and_a_buffer_id_is_not)
{
    unsigned long long old_id, new_id;
    CUdeviceptr base;
    size_t size;

    use_device(0);
    CUdeviceptr block = new_block(1000);
    ok(cuMemGetAddressRange(&base, &size, block + 999));
    expect(base == block && size == 1000);
    ok(cuPointerGetAttribute(&old_id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
    ok(cuMemFree(block));
    expect(new_block(1000) == block);
    ok(cuPointerGetAttribute(&new_id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
    expect(new_id != old_id);
}

TEST(a_free_waits_for_the_work_of_peers, .environment = "GPUSIM_DEVICES=2")
{
    CUcontext owner = use_device(0);
    CUdeviceptr block = new_block(4), witness = new_block(4);

    use_device(1);
    CUstream stream = new_stream();
    refused(cuMemsetD32Async(block, 1, 1, stream), INVALID_VALUE);
    ok(cuCtxEnablePeerAccess(owner, 0));
    ok(cuMemsetD32Async(block, 1, 1, stream));
    ok(cuMemcpyDtoDAsync(witness, block, 4, stream));
    ok(cuCtxSetCurrent(owner));
    ok(cuMemFree(block));
    expect_that(peek(witness), ==, 1);
}

TEST(async_memory_belongs_to_the_streams_device, .environment = "GPUSIM_DEVICES=2")
{
    CUdeviceptr block;

    use_device(1);
    CUstream stream = new_stream();
    use_device(0);
    ok(cuMemAllocAsync(&block, PAGE, stream));
    expect(gpusim_used_bytes(0) == 0 && gpusim_used_bytes(1) == PAGE);
}

TEST(the_last_release_frees_all_but_async_memory)
{
    CUdeviceptr survivor;
    unsigned flags;
    int active;

    use_device(0);
    use_device(0);
    new_block(4 * PAGE);
    ok(cuMemAllocAsync(&survivor, PAGE, NULL));
    ok(cuDevicePrimaryCtxRelease(0));
    expect_that(gpusim_used_bytes(0), ==, 5 * PAGE);
    ok(cuDevicePrimaryCtxRelease(0));
    ok(cuDevicePrimaryCtxGetState(0, &flags, &active));
    expect(!active && gpusim_used_bytes(0) == PAGE);
    refused(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
    use_device(0);
    ok(cuMemFree(survivor));
}

static uint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    uint64_t bytes;

    ok(cuMemPoolGetAttribute(pool, attribute, &bytes));
    return bytes;
}

TEST(a_pool_keeps_its_threshold_until_memory_is_short, .environment = "GPUSIM_MEMORY=16M")
{
    CUmemoryPool pool;
    CUdeviceptr block, again;
    uint64_t threshold = 2 * PAGE;

    use_device(0);
    ok(cuDeviceGetDefaultMemPool(&pool, 0));
    ok(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    ok(cuMemAllocAsync(&block, 5 * PAGE, NULL));
    ok(cuMemFreeAsync(block, NULL));
    ok(cuMemAllocAsync(&again, 5 * PAGE, NULL));
    expect(again == block);
    ok(cuMemFreeAsync(again, NULL));
    ok(cuStreamSynchronize(NULL));
    expect_that(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), ==, 0);
    expect_that(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), ==, 5 * PAGE);
    expect_that(pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), ==, threshold);
    new_block(8 * PAGE);
    expect_that(pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), ==, 0);
}

TEST(arrays_take_what_their_shape_needs, .environment = "GPUSIM_MEMORY=64M")
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {
        .Width = 1024, .Height = 1024, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 4};
    CUarray array;
    CUmipmappedArray mipmap;

    use_device(0);
    ok(cuArray3DCreate(&array, &shape));
    expect_that(gpusim_used_bytes(0), ==, 16 * MIB);
    ok(cuMipmappedArrayCreate(&mipmap, &shape, 100));
    expect_that(gpusim_used_bytes(0), ==, (16 + 22) * MIB);
    ok(cuArrayDestroy(array));
    shape.Depth = 3;
    refused(cuArray3DCreate(&array, &shape), OUT_OF_MEMORY);
    ok(cuMipmappedArrayDestroy(mipmap));
    ok(cuArray3DCreate(&array, &shape));
    ok(cuDevicePrimaryCtxReset(0));
    expect_that(gpusim_used_bytes(0), ==, 0);
}

static CUresult load_library(CUlibrary *library)
{
    return cuLibraryLoadData(library, "image", NULL, NULL, 0, NULL, NULL, 0);
}

TEST(modules_contexts_and_graphs_need_free_memory, .environment = "GPUSIM_MEMORY=8M")
{
    CUmodule module;
    CUlibrary library;
    CUcontext context;
    CUgraph graph;
    CUgraphExec executable;

    use_device(0);
    ok(cuGraphCreate(&graph, 0));
    CUdeviceptr everything = new_block(8 * MIB);
    refused(cuModuleLoadData(&module, "image"), OUT_OF_MEMORY);
    refused(load_library(&library), OUT_OF_MEMORY);
    refused(cuCtxCreate(&context, NULL, 0, 0), OUT_OF_MEMORY);
    refused(cuGraphInstantiate(&executable, graph, 0), OUT_OF_MEMORY);
    ok(cuMemFree(everything));

    ok(cuModuleLoadData(&module, "image"));
    ok(load_library(&library));
    expect_that(gpusim_used_bytes(0), ==, 2 * PAGE);
    ok(cuModuleUnload(module));
    ok(cuLibraryGetModule(&module, library));
    ok(cuLibraryUnload(library));
    expect_that(gpusim_used_bytes(0), ==, 0);
}

TEST(a_green_context_uses_the_memory_of_its_primary)
{
    CUcontext primary = use_device(0), context, owner;
    CUdevResource whole, share;
    CUdevResourceDesc description;
    CUgreenCtx green, found;
    CUstream stream;
    unsigned count = 1;

    ok(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    ok(cuDevSmResourceSplitByCount(&share, &count, &whole, NULL, 0, 7));
    expect_that(share.sm.smCount, ==, 8);
    ok(cuDevResourceGenerateDesc(&description, &share, 1));
    ok(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    ok(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    ok(cuStreamGetGreenCtx(stream, &found));
    ok(cuCtxFromGreenCtx(&context, green));
    ok(cuCtxSetCurrent(context));
    CUdeviceptr block = new_block(4);
    ok(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, block));
    expect(found == green && context != primary && owner == primary);

    ok(cuMemsetD32Async(block, 3, 1, stream));
    ok(cuCtxSetCurrent(primary));
    ok(cuCtxSynchronize());
    expect_that(peek(block), ==, 3);
    ok(cuDevicePrimaryCtxRelease(0));
    expect_that(gpusim_used_bytes(0), ==, PAGE);
    ok(cuGreenCtxDestroy(green));
    expect_that(gpusim_used_bytes(0), ==, 0);
}
