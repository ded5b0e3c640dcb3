/* Machines with no driver, or an old one. This program is linked to none. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "sim/gpusim.h"
#include "tests/preload/harness.h"

#define IN(driver, name) ((__typeof__(name) *)dlsym(driver, #name))

void prove_library_was_used(void)
{
    expect(is_in_library((void *)dlsym));
}

static void expect_absent(void *handle, const char *name)
{
    expect(dlsym(handle, name) == NULL);

    const char *error = dlerror();
    expect(error && strstr(error, name));
}

static void expect_absent_everywhere(const char *name)
{
    expect_absent(RTLD_DEFAULT, name);
    expect_absent(RTLD_NEXT, name);
    expect_absent(dlopen(NULL, RTLD_NOW), name);
}

TEST(without_a_driver_no_symbol_appears_and_none_is_loaded)
{
    expect_absent_everywhere("cuMemAlloc_v2");
    expect_absent_everywhere("cuGetProcAddress");
    expect_absent_everywhere("cudaMalloc");
    expect(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) == NULL);
}

TEST(dlsym_still_searches_from_its_caller)
{
    /* From here, the next malloc is the preloaded one. From a wrapper it would be glibc's. */
    expect(is_in_library(dlsym(RTLD_NEXT, "malloc")) == under_library());
    expect(dlsym(RTLD_DEFAULT, "puts") == (void *)puts);
    expect(dlerror() == NULL);
}

static void *use_old_driver(void)
{
    void *driver = dlopen("$ORIGIN/../sim/old/libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    CUcontext context;

    expect(driver);
    expect(IN(driver, cuInit)(0) == CUDA_SUCCESS);
    expect(IN(driver, cuDevicePrimaryCtxRetain)(&context, 0) == CUDA_SUCCESS);
    expect(IN(driver, cuCtxSetCurrent)(context) == CUDA_SUCCESS);
    return driver;
}

/* Returns how much of the device was in use meanwhile. */
static size_t allocate_and_free(void *driver, size_t size)
{
    CUdeviceptr block;

    expect(IN(driver, cuMemAlloc_v2)(&block, size) == CUDA_SUCCESS);
    size_t used = IN(driver, gpusim_used_bytes)(0);
    expect(IN(driver, cuMemFree_v2)(block) == CUDA_SUCCESS);
    return used;
}

TEST(on_an_old_driver_new_symbols_stay_absent_and_the_rest_is_pooled)
{
    void *driver = use_old_driver();

    expect_absent(driver, "cuMemAllocAsync");
    expect_absent(driver, "cuGetProcAddress");
    expect_absent_everywhere("cuMemAllocAsync");
    for (int pair = 0; pair < 10; pair++)
        allocate_and_free(driver, 1000);
    expect_that(IN(driver, gpusim_calls)("cuMemAlloc"), ==, under_library() ? 1 : 10);
}

/* Such a driver can't say whether a context is idle, so nothing can go back before a growth. */
static void grow_on_old_driver(size_t step)
{
    void *driver = use_old_driver();

    for (size_t round = 0, size = 100 * MIB; round < 100; round++, size += step)
        expect_that(allocate_and_free(driver, size), <=, 2 * size + 512 * MIB);
}

TEST(on_an_old_driver_a_growing_block_leaves_no_trail)
{
    grow_on_old_driver(8 * MIB);
}

TEST(on_an_old_driver_deferred_frees_do_not_pile_up, "GPUPOOL_FREE=deferred")
{
    grow_on_old_driver(0);
}
