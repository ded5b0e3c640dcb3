/* Which library a call came from, and what that means for its allocations. No lock may be held. */
#ifndef SHIM_CUDA_CALLERS_H
#define SHIM_CUDA_CALLERS_H

#include "pool/device/devices.h"
#include "shim/cuda/runtime.h"
#include "shim/loader.h"
#include "trace/recorder.h"

/* Lasts for ever. */
struct library {
    uintptr_t start, size; /* of its code */
    const char *path;
    const char *name; /* of its file */
    enum origin_role role;
    void *runtime[RUNTIME_EXPORT_COUNT]; /* its own runtime's functions, found as they are needed */
    struct library *next;
};

extern __thread struct library *last_library;
extern __thread uint64_t last_generation; /* of the loader, when that was found */

/* A library that registers whole allocations with a network, whoever made them; or NULL. */
extern const char *loaded_transport;

struct library *library_search(const void *caller);

/* Never NULL: code outside any library has a record too. */
FAST_PATH struct library *library_of(const void *caller)
{
    struct library *library = last_library;

    return likely(last_generation == load_relaxed(&loader_generation) &&
                  (uintptr_t)caller - library->start < library->size)
               ? library
               : library_search(caller);
}

/* Who wants an allocation: the caller of the runtime if there is one, else of the driver. */
FAST_PATH struct origin origin_of(const void *driver_caller, enum memory_kind kind)
{
    const void *caller = runtime_claim_caller(driver_caller);
    const struct library *library = library_of(caller);

    bool is_bypassed = kind == MEMORY_SYNC && unlikely(load_relaxed(&loaded_transport));
    bool is_synchronous = kind == MEMORY_SYNC || (kind >= MEMORY_PITCHED && kind <= MEMORY_VIRTUAL);

    return (struct origin){library->name,
                           is_synchronous ? trace_synchronous_site(caller) : trace_site(caller),
                           is_bypassed ? ORIGIN_BYPASSED : library->role};
}

#endif
