/* The four ways by which a call reaches the library. */
#include <dlfcn.h>

#include "tests/preload/device/linked/support.h"

static void expect_served_by(void *allocate, void *free)
{
    CUdeviceptr block;

    ok(((__typeof__(cuMemAlloc) *)allocate)(&block, SMALL));
    expect(is_pooled(block) == under_library());
    ok(((__typeof__(cuMemFree) *)free)(block));
    refused(cuMemFree(block), INVALID_VALUE);
}

TEST(calls_arrive_by_exported_symbols)
{
    use_device(0);
    expect_served_by(cuMemAlloc, cuMemFree);
}

TEST(calls_arrive_by_dlsym)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);

    use_device(0);
    expect_served_by(dlsym(driver, "cuMemAlloc_v2"), dlsym(driver, "cuMemFree_v2"));
    expect(dlerror() == NULL);
    expect_served_by(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"), dlsym(RTLD_NEXT, "cuMemFree_v2"));
    expect(dlerror() == NULL);
}

/* As the runtime does: through a cuGetProcAddress that was itself looked up. */
static void *look_up(const char *base, int version, cuuint64_t flags)
{
    __typeof__(cuGetProcAddress) *first =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    void *second, *function = NULL;

    ok(first("cuGetProcAddress", &second, 12000, 0, NULL));
    ((__typeof__(first))second)(base, &function, version, flags, NULL);
    return function;
}

TEST(calls_arrive_by_get_proc_address)
{
    use_device(0);
    look_up("", 0, 0);
    expect_served_by(look_up("cuMemAlloc", 3020, 0), look_up("cuMemFree", 12000, 0));
    expect(look_up("cuNoSuchThing", 12000, 0) == NULL);
    expect(!is_in_library(look_up("cuMemsetD8", 3020, 0)));
}

TEST(a_lookup_gets_the_hook_of_the_very_variant, .library_only = true)
{
    static const struct {
        const char *base;
        int version, flags;
        const char *name;
    } lookups[] = {
        {"cuGetProcAddress", 11030, 0, "cuGetProcAddress"},
        {"cuMemAllocAsync", 11020, 0, "cuMemAllocAsync"},
        {"cuMemAllocAsync", 11020, 1, "cuMemAllocAsync"},
        {"cuMemAllocAsync", 11020, 2, "cuMemAllocAsync_ptsz"},
        {"cuMemFree", 3020, 2, "cuMemFree_v2"},
        {"cuDevicePrimaryCtxRelease", 7000, 0, "cuDevicePrimaryCtxRelease"},
        {"cuDevicePrimaryCtxReset", 11000, 0, "cuDevicePrimaryCtxReset_v2"},
        {"cuStreamSynchronize", 7000, 2, "cuStreamSynchronize_ptsz"},
        {"cuStreamBeginCapture", 10000, 2, "cuStreamBeginCapture_ptsz"},
        {"cuStreamBeginCapture", 10010, 0, "cuStreamBeginCapture_v2"},
        {"cuCtxSynchronize", 12000, 0, "cuCtxSynchronize"},
    };

    use_device(0);
    for (size_t i = 0; i < COUNT_OF(lookups); i++) {
        void *function = look_up(lookups[i].base, lookups[i].version, (cuuint64_t)lookups[i].flags);

        expect(is_in_library(function));
        expect(function == dlsym(RTLD_DEFAULT, lookups[i].name));
    }
}

TEST(calls_arrive_through_a_runtime_that_is_loaded_locally,
     .says = "libplugin.so asked for 4.00 TiB, by cudaMalloc")
{
    const struct plugin *client = load_plugin("libplugin.so");
    void *block, *async_block;

    needs_whole_device();
    expect(is_in_library(client->bound_allocator()) == under_library());
    ok(client->allocate(&block, SMALL));
    ok(client->allocate_async(&async_block, SMALL));
    expect(is_pooled((CUdeviceptr)block) == under_library());
    expect(is_pooled((CUdeviceptr)async_block) == under_library());
    ok(client->free(block));
    ok(client->free_async(async_block));

    /* The runtime's codes equal the driver's for these two. */
    refused(client->allocate(&block, 4096 * GIB), OUT_OF_MEMORY);
    refused(client->last_error(), OUT_OF_MEMORY);
    ok(client->last_error());
}

TEST(an_allocation_that_never_reaches_a_hook_is_reported, .library_only = true,
     .says = "by libplugin.so never reached gpupool", .lines = 1)
{
    void *block;

    if (!dlopen("libcudart.so.13", RTLD_NOW | RTLD_DEEPBIND))
        skip("it needs libcudart.so.13");
    ok(load_plugin("libplugin.so")->allocate(&block, SMALL));
    expect(!is_pooled((CUdeviceptr)block));
}
