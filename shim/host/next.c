#include "shim/host/next.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "shim/loader.h"

#define LOOK_UP(name) store_relaxed(&next.name, (typeof(next.name))loader_dlsym(RTLD_NEXT, #name))

/* Threads may race through this, and store the same values. A lock would nest with the loader's. */
const struct next_allocator *next_allocator(void)
{
    static struct next_allocator next;
    static bool is_known;

    if (unlikely(!load_acquire(&is_known))) {
        int saved_errno = errno;

        LOOK_UP(malloc);
        LOOK_UP(calloc);
        LOOK_UP(memalign);
        LOOK_UP(realloc);
        LOOK_UP(free);
        LOOK_UP(malloc_usable_size);
        LOOK_UP(malloc_trim);
        store_relaxed(&next.first_malloc, loader_dlsym(RTLD_DEFAULT, "malloc"));
        store_relaxed(&next.first_free, loader_dlsym(RTLD_DEFAULT, "free"));
        store_release(&is_known, true);
        errno = saved_errno;
    }
    return &next;
}
