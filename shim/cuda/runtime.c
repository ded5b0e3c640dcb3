#include "shim/cuda/runtime.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <string.h>

#include "process/libraries.h"
#include "shim/host/exempt.h"
#include "shim/loader.h"
#include "trace/recorder.h"

__typeof__(cudaMallocAsync) cudaMallocAsync_ptsz;
__typeof__(cudaMallocFromPoolAsync) cudaMallocFromPoolAsync_ptsz;
__typeof__(cudaFreeAsync) cudaFreeAsync_ptsz;

_Static_assert(RUNTIME_EXPORT_COUNT <= LIBRARY_BINDINGS, "each export needs a binding");

__thread struct runtime_call runtime_call;

static const char *const names[] = {
#define RUNTIME_NAME(name) #name,
    RUNTIME_EXPORTS(RUNTIME_NAME)
#undef RUNTIME_NAME
};

bool runtime_is_exported(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(names[i], name) == 0)
            return true;
    return false;
}

/* After a tail call, the caller may be a library that knows of no runtime. The one that is found is
 * kept loaded, since its address is kept too. */
SLOW_PATH static void *find_real(enum runtime_export id, const void *caller)
{
    void *function = loader_find_beyond_us(names[id], caller);

    if (!function)
        function = loader_find_in_any(names[id], "libcudart");
    loader_open_holder(function);
    dlerror();
    return function;
}

FAST_PATH void *real_for(enum runtime_export id, const void *caller)
{
    void **known = &library_of(caller)->bindings[id];

    if (unlikely(!load_relaxed(known)))
        store_relaxed(known, find_real(id, caller));
    return load_relaxed(known);
}

/* The body of the export `name`, which asks for `size` bytes, or 0 if it is a free. */
#define THROUGH_RUNTIME(name, arguments, size)                                            \
    ({                                                                                    \
        const void *caller = __builtin_return_address(0);                                 \
        __typeof__(name) *function = real_for(RUNTIME_##name, caller);                    \
        struct runtime_call outer = enter(caller);                                        \
        leave(outer, function ? function arguments : cudaErrorInitializationError, size); \
    })

FAST_PATH struct runtime_call enter(const void *caller)
{
    struct runtime_call outer = runtime_call;

    runtime_call = (struct runtime_call){.caller = outer.caller ? outer.caller : caller};
    host_exempt_begin();
    return outer;
}

FAST_PATH cudaError_t leave(struct runtime_call outer, cudaError_t result, size_t size)
{
    host_exempt_end();
    if (unlikely(result == cudaSuccess && size && !runtime_call.has_reached_driver)) {
        warn_once("a device allocation by %s never reached gpupool, so it is not pooled, traced or "
                  "capped; was its runtime loaded with RTLD_DEEPBIND?",
                  library_of(runtime_call.caller)->name);
        trace_missed(size);
    }
    runtime_call = (struct runtime_call){outer.caller, true};
    return result;
}

EXPORT cudaError_t cudaMalloc(void **pointer, size_t size)
{
    return THROUGH_RUNTIME(cudaMalloc, (pointer, size), size);
}

EXPORT cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream)
{
    return THROUGH_RUNTIME(cudaMallocAsync, (pointer, size, stream), size);
}

EXPORT cudaError_t cudaMallocAsync_ptsz(void **pointer, size_t size, cudaStream_t stream)
{
    return THROUGH_RUNTIME(cudaMallocAsync_ptsz, (pointer, size, stream), size);
}

EXPORT cudaError_t cudaMallocFromPoolAsync(void **pointer, size_t size, cudaMemPool_t pool,
                                           cudaStream_t stream)
{
    return THROUGH_RUNTIME(cudaMallocFromPoolAsync, (pointer, size, pool, stream), size);
}

EXPORT cudaError_t cudaMallocFromPoolAsync_ptsz(void **pointer, size_t size, cudaMemPool_t pool,
                                                cudaStream_t stream)
{
    return THROUGH_RUNTIME(cudaMallocFromPoolAsync_ptsz, (pointer, size, pool, stream), size);
}

EXPORT cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags)
{
    return THROUGH_RUNTIME(cudaMallocManaged, (pointer, size, flags), size);
}

EXPORT cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t rows)
{
    return THROUGH_RUNTIME(cudaMallocPitch, (pointer, pitch, width, rows), width * rows);
}

EXPORT cudaError_t cudaMallocHost(void **pointer, size_t size)
{
    return THROUGH_RUNTIME(cudaMallocHost, (pointer, size), size);
}

EXPORT cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags)
{
    return THROUGH_RUNTIME(cudaHostAlloc, (pointer, size, flags), size);
}

EXPORT cudaError_t cudaFree(void *pointer)
{
    return THROUGH_RUNTIME(cudaFree, (pointer), 0);
}

EXPORT cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream)
{
    return THROUGH_RUNTIME(cudaFreeAsync, (pointer, stream), 0);
}

EXPORT cudaError_t cudaFreeAsync_ptsz(void *pointer, cudaStream_t stream)
{
    return THROUGH_RUNTIME(cudaFreeAsync_ptsz, (pointer, stream), 0);
}
