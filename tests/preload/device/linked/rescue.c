/* Memory that the program has freed serves any later need, and our own failures stay ours. */
#include "tests/preload/device/linked/support.h"

#define FULL_DEVICE "GPUSIM_MEMORY=64M GPUPOOL_KEEP=all"

/* Leaves the whole device idle in the pools, half of it pending on a stream. */
static void fill_and_free(CUstream stream)
{
    size_t room = (64 * MIB - SIMULATOR(gpusim_used_bytes)(0)) / (4 * MIB) * (2 * MIB);
    CUdeviceptr first = new_block(room), rest[32];
    size_t count = 0;

    while (SIMULATOR(gpusim_used_bytes)(0) < 64 * MIB)
        rest[count++] = new_async_block(2 * MIB, stream);
    ok(cuMemFree(first));
    while (count) {
        stamp(rest[--count], 2 * MIB, 1, stream);
        ok(cuMemFreeAsync(rest[count], stream));
    }
    if (under_library())
        expect_that(driver_free_bytes(), ==, 0);
    else
        ok(cuStreamSynchronize(stream));
}

#define RESCUE_TEST(name, type, call)             \
    TEST(freed_memory_serves_##name, FULL_DEVICE) \
    {                                             \
        type made;                                \
        use_device(0);                            \
        fill_and_free(new_stream());              \
        ok(call);                                 \
    }

RESCUE_TEST(a_pitched_allocation, CUdeviceptr, cuMemAllocPitch(&made, &(size_t){0}, MIB, 64, 4))
RESCUE_TEST(a_programs_own_pool, CUdeviceptr,
            cuMemAllocFromPoolAsync(&made, 64 * MIB, new_pool(0), NULL))
RESCUE_TEST(virtual_memory, CUmemGenericAllocationHandle, create_virtual(&made, 64 * MIB))
RESCUE_TEST(an_array, CUarray, create_array(&made, 64 * MIB))
RESCUE_TEST(a_module, CUmodule, cuModuleLoadData(&made, "image"))
RESCUE_TEST(a_library, CUlibrary, cuLibraryLoadData(&made, "image", NULL, NULL, 0, NULL, NULL, 0))
RESCUE_TEST(a_context, CUcontext, cuCtxCreate(&made, NULL, 0, 0))

TEST(freed_memory_serves_a_graphs_instantiation_upload_and_launch, FULL_DEVICE)
{
    CUgraphExec executable;
    CUgraph graph;

    use_device(0);
    CUstream stream = new_stream();
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ok(cuMemFreeAsync(new_async_block(48 * MIB, stream), stream));
    ok(cuStreamEndCapture(stream, &graph));

    fill_and_free(stream);
    ok(cuGraphInstantiate(&executable, graph, 0));
    fill_and_free(stream);
    ok(cuGraphUpload(executable, stream));
    ok(cuDeviceGraphMemTrim(0));
    fill_and_free(stream);
    ok(cuGraphLaunch(executable, stream));
    ok(cuStreamSynchronize(stream));
}

TEST(a_call_that_no_memory_of_ours_can_help_is_made_once)
{
    CUmodule module;

    use_device(0);
    SIMULATOR(gpusim_fail_named)("cuModuleLoadData", 1, CUDA_ERROR_OUT_OF_MEMORY);
    refused(cuModuleLoadData(&module, "image"), OUT_OF_MEMORY);
    expect_that(SIMULATOR(gpusim_calls)("cuModuleLoadData"), ==, 1);
}

TEST(a_failed_attempt_inside_the_pool_is_invisible, "GPUSIM_MEMORY=64M GPUPOOL_REALLOCATE=1G")
{
    needs_chunks("it counts chunks");
    const struct plugin *client = load_plugin("libplugin.so");
    void *block;

    for (int i = 0; i < 6; i++) {
        ok(client->allocate(&block, 8 * MIB));
        ok(client->last_error());
    }
    expect_that(SIMULATOR(gpusim_calls)("cuMemAlloc"), >=, 6);
}

TEST(memory_that_is_pending_on_another_stream_is_the_last_resort, FULL_DEVICE)
{
    use_device(0);
    (void)SIMULATOR(gpusim_calls);
    CUstream first = new_stream(), second = new_stream();
    struct trap trap = set_trap(new_async_block(60 * MIB, first), 60 * MIB, first);

    lift_soon(trap.stall);
    expect_safe_from(trap, new_async_block(60 * MIB, second), 60 * MIB, second);
}
