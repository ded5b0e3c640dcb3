#include "shim/host/redirect.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <string.h>

#include "base/options.h"
#include "shim/host/next.h"
#include "shim/host/route.h"
#include "shim/loader.h"
#include "shim/repoint.h"

static const char *const family[] = {
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "free_sized",
    "free_aligned_sized",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "valloc",
    "pvalloc",
    "malloc_usable_size",
    "malloc_trim",
};

bool redirect_covers(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(family); i++)
        if (strcmp(family[i], name) == 0)
            return true;
    return false;
}

void redirect_libc(const char *cause)
{
    static bool is_done;
    bool has_succeeded = true;
    int saved_errno = errno;

    if (load_acquire(&is_done) || load_acquire(&host_route.is_forwarded) ||
        !(process_options()->served & SERVE_HOST))
        return;

    /* glibc's own functions must be found while that can still be done by name. */
    next_allocator();
    for (size_t i = 0; i < COUNT_OF(family); i++)
        has_succeeded &= repoint_symbol(gnu_get_libc_version(), family[i],
                                        loader_dlsym(RTLD_DEFAULT, family[i]));
    if (has_succeeded)
        store_release(&is_done, true);
    else
        warn_once("%s bypasses gpupool's malloc, and may abort in free; to avoid that, set "
                  "GPUPOOL_POOL=device,async",
                  cause);
    errno = saved_errno;
}
