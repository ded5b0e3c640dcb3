/* Another preloaded library, which prints the size of each request that passes through it.
 *
 * WRAPS_RUNTIME wraps cudaMalloc, and WRAPS_DRIVER cuMemAlloc. With neither, it hands out its own
 * cuMemAlloc from dlsym. With TAIL_CALL, it leaves no frame on the stack. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/arch.h"

#ifdef TAIL_CALL
#define PASS_ON(call) return call
#else
#define PASS_ON(call)                        \
    volatile __typeof__(call) result = call; \
    return result
#endif

#define NOTE(size) printf("wrapped %zu\n", size)

#if defined(WRAPS_RUNTIME)

cudaError_t cudaMalloc(void **pointer, size_t size)
{
    __typeof__(cudaMalloc) *next = dlsym(RTLD_NEXT, "cudaMalloc");

    NOTE(size);
    PASS_ON(next(pointer, size));
}

#elif defined(WRAPS_DRIVER)

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size)
{
    __typeof__(cuMemAlloc) *next = dlsym(RTLD_NEXT, "cuMemAlloc_v2");

    NOTE(size);
    PASS_ON(next(pointer, size));
}

#else

static __typeof__(cuMemAlloc) *next_allocate;

static CUresult allocate(CUdeviceptr *pointer, size_t size)
{
    NOTE(size);
    PASS_ON(next_allocate(pointer, size));
}

/* Only the C library's dlsym has a version, so it takes two steps to find the next one. Most
 * wrappers take only the first, as with STRAIGHT_TO_LIBC. */
void *dlsym(void *handle, const char *name)
{
    __typeof__(dlsym) *last = dlvsym(RTLD_NEXT, "dlsym", ARCH_DLSYM_VERSION);
#ifdef STRAIGHT_TO_LIBC
    __typeof__(dlsym) *next = last;
#else
    __typeof__(dlsym) *next = last(RTLD_NEXT, "dlsym");
#endif

    if (handle == RTLD_NEXT || strcmp(name, "cuMemAlloc_v2") != 0)
        return next(handle, name);

    void *function = next(handle, name);
    if (!next_allocate)
        next_allocate = function;
    return function ? allocate : NULL;
}

#endif
