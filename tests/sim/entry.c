/* Symbol lookup, the driver's life cycle, and the controls in gpusim.h. */
#include "tests/sim/support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define PER_THREAD CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM

TEST(a_lookup_gives_the_variant_for_the_version_and_flags)
{
    static const struct {
        const char *name;
        int version;
        unsigned flags;
        const char *symbol;
    } cases[] = {
        {"cuMemAlloc", 3020, 0, "cuMemAlloc_v2"},
        {"cuMemAlloc", 13000, PER_THREAD, "cuMemAlloc_v2"},
        {"cuMemAllocAsync", 11020, 0, "cuMemAllocAsync"},
        {"cuMemAllocAsync", 11020, PER_THREAD, "cuMemAllocAsync_ptsz"},
        {"cuMemcpyHtoD", 7000, PER_THREAD, "cuMemcpyHtoD_v2_ptds"},
        {"cuDevicePrimaryCtxRelease", 7000, 0, "cuDevicePrimaryCtxRelease"},
        {"cuDevicePrimaryCtxRelease", 11000, 0, "cuDevicePrimaryCtxRelease_v2"},
        {"cuStreamBeginCapture", 10000, 0, "cuStreamBeginCapture"},
        {"cuStreamBeginCapture", 10010, PER_THREAD, "cuStreamBeginCapture_v2_ptsz"},
        {"cuIpcOpenMemHandle", 4010, 0, "cuIpcOpenMemHandle"},
        {"cuIpcOpenMemHandle", 11000, 0, "cuIpcOpenMemHandle_v2"},
        {"cuCtxSynchronize", 13000, 0, "cuCtxSynchronize_v2"},
        {"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"},
        {"cuLaunchKernel", 4000, 0, "cuLaunchKernel"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        void *found;

        ok(cuGetProcAddress(cases[i].name, &found, cases[i].version, cases[i].flags, NULL));
        if (!found || found != dlsym(RTLD_DEFAULT, cases[i].symbol))
            fail_at(__FILE__, __LINE__, "the lookup to give %s", cases[i].symbol);
    }
}

TEST(a_failed_lookup_says_why)
{
    CUdriverProcAddressQueryResult status;
    void *found;

    ok(cuGetProcAddress("", &found, 0, 0, &status));
    expect(!found && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    ok(cuGetProcAddress("cuMemAllocAsync", &found, 11010, 0, &status));
    expect(!found && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

TEST(the_old_driver_lacks_the_newer_symbols)
{
    Dl_info current;
    char path[4096];
    int version;

    expect(dladdr(dlsym(RTLD_DEFAULT, "gpusim_calls"), &current));
    snprintf(path, sizeof path, "%.*s/old/libcuda.so.1",
             (int)(strrchr(current.dli_fname, '/') - current.dli_fname), current.dli_fname);
    void *old = dlopen(path, RTLD_NOW);
    expect(old && dlsym(old, "cuMemAlloc_v2") && dlsym(old, "cuMemCreate"));
    expect(!dlsym(old, "cuMemAllocAsync") && !dlsym(old, "cuGetProcAddress"));
    ok(((__typeof__(cuDriverGetVersion) *)dlsym(old, "cuDriverGetVersion"))(&version));
    expect_that(version, ==, 11010);
}

TEST(calls_are_counted_and_the_nth_fails_once)
{
    CUcontext context = use_device(0);
    CUdeviceptr block;
    uint64_t before = gpusim_calls(NULL);

    gpusim_fail_call(2, CUDA_ERROR_UNKNOWN);
    ok(cuCtxGetCurrent(&context));
    refused(cuCtxGetCurrent(&context), UNKNOWN);
    ok(cuCtxGetCurrent(&context));

    gpusim_fail_named("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
    ok(cuCtxSynchronize());
    expect(gpusim_failure_pending());
    refused(cuMemAlloc(&block, 1), OUT_OF_MEMORY);
    expect(!gpusim_failure_pending() && gpusim_used_bytes(0) == 0);
    ok(cuMemAlloc(&block, 1));
    expect_that(gpusim_calls("cuMemAlloc"), ==, 2);
    expect_that(gpusim_calls(NULL), ==, before + 6);
}

static int initialize(uint64_t flags)
{
    return cuInit((unsigned)flags);
}

TEST(a_forked_child_and_an_exiting_process_have_no_driver)
{
    use_device(0);
    CUdeviceptr block = new_block(1);

    refused(outcome_of(spawn(initialize, 0)), NOT_INITIALIZED);
    gpusim_shut_down();
    refused(cuMemFree(block), DEINITIALIZED);
}

TEST(there_can_be_no_device, .environment = "GPUSIM_DEVICES=0")
{
    refused(cuInit(0), NO_DEVICE);
}

TEST(a_bad_setting_is_named, .environment = "GPUSIM_MEMORY=plenty")
{
    static char said[256];
    FILE *original = stderr;

    stderr = fmemopen(said, sizeof said, "w");
    CUresult result = cuInit(0);
    fclose(stderr);
    stderr = original;
    refused(result, INVALID_VALUE);
    expect(strstr(said, "GPUSIM_MEMORY=plenty: expected"));
}
