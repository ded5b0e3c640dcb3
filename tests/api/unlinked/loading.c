/* However the library is loaded, a preloaded one serves its calls. This program is not linked to
 * it. */
#include <dlfcn.h>

#include "include/gpupool.h"
#include "tests/api/built.h"
#include "tests/preload/gpu.h"

#define PATH built("libgpupool-api.so")
#define CAPPED "GPUPOOL_LIMIT=64M GPUPOOL_LOG=quiet"
#define IN(name) ((__typeof__(name) *)dlsym(library, #name))

static void *library;

void prove_library_was_used(void)
{
    expect(IN(gpupool_is_preloaded)());
    expect(is_in_library(IN(gpupool_version)()));
}

static void expect_one_limit(void *handle)
{
    gpupool_pool *pool;
    void *block, *second;
    CUdeviceptr outside;

    library = handle;
    expect(library && IN(gpupool_is_preloaded)() == under_library());
    ok(IN(gpupool_default_pool)(0, &pool));
    ok(IN(gpupool_allocate)(pool, 40 * MIB, NULL, &block));
    expect(IN(gpupool_allocate)(pool, 40 * MIB, NULL, &second) == GPUPOOL_OUT_OF_MEMORY);
    expect(*IN(gpupool_error)());
    if (!under_library())
        return;

    use_device(0);
    refused(cuMemAlloc(&outside, 40 * MIB), OUT_OF_MEMORY);
    ok(IN(gpupool_free)(pool, block, NULL));
    new_block(40 * MIB);
    expect(IN(gpupool_allocate)(pool, 40 * MIB, NULL, &block) == GPUPOOL_OUT_OF_MEMORY);
}

TEST(a_global_library_shares_the_limit, CAPPED)
{
    expect_one_limit(dlopen(PATH, RTLD_LAZY | RTLD_GLOBAL));
}

TEST(a_local_library_shares_the_limit, CAPPED)
{
    expect_one_limit(dlopen(PATH, RTLD_NOW | RTLD_LOCAL));
}

TEST(a_deeply_bound_library_shares_the_limit, CAPPED)
{
    skip_if_sanitized("a sanitizer can't follow a library that binds past it");
    expect_one_limit(dlopen(PATH, RTLD_NOW | RTLD_DEEPBIND));
}

TEST(a_library_in_a_namespace_of_its_own_shares_the_limit, CAPPED)
{
    skip_if_sanitized("a sanitizer can't follow a library that binds past it");
    expect_one_limit(dlmopen(LM_ID_NEWLM, PATH, RTLD_NOW));
}

TEST(blocks_outlive_a_dlclose)
{
    gpupool_pool *pool;
    void *block;

    expect((library = dlopen(PATH, RTLD_NOW)));
    ok(IN(gpupool_default_pool)(GPUPOOL_HOST, &pool));
    ok(IN(gpupool_allocate)(pool, 100, NULL, &block));
    ok(dlclose(library));
    expect((library = dlopen(PATH, RTLD_NOW)));
    ok(IN(gpupool_free)(pool, block, NULL));
}
