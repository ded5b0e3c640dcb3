/* Machines with no driver, or an old one. This program is linked to none. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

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

TEST(on_an_old_driver_new_symbols_stay_absent_and_the_rest_is_pooled)
{
    void *driver = dlopen("$ORIGIN/../sim/old/libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    uint64_t (*calls)(const char *) = dlsym(driver, "gpusim_calls");
    CUcontext context;
    CUdeviceptr block;

    expect(driver && calls);
    expect_absent(driver, "cuMemAllocAsync");
    expect_absent(driver, "cuGetProcAddress");
    expect_absent_everywhere("cuMemAllocAsync");

    expect(IN(driver, cuInit)(0) == CUDA_SUCCESS);
    expect(IN(driver, cuDevicePrimaryCtxRetain)(&context, 0) == CUDA_SUCCESS);
    expect(IN(driver, cuCtxSetCurrent)(context) == CUDA_SUCCESS);
    for (int pair = 0; pair < 10; pair++) {
        expect(IN(driver, cuMemAlloc_v2)(&block, 1000) == CUDA_SUCCESS);
        expect(IN(driver, cuMemFree_v2)(block) == CUDA_SUCCESS);
    }
    expect_that(calls("cuMemAlloc"), ==, under_library() ? 1 : 10);
}
