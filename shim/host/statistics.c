/* glibc's calls about the heap as a whole, answered for whichever heap is serving. */
#include <dlfcn.h>

#include "pool/host/slabs.h"
#include "shim/host/fork.h"
#include "shim/host/next.h"
#include "shim/host/route.h"
#include "shim/loader.h"

#if !__GLIBC_PREREQ(2, 33)
struct mallinfo2 {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};

struct mallinfo2 mallinfo2(void);
#endif

EXPORT int malloc_trim(size_t keep)
{
    INSIDE_HEAP;
    bool has_released = heap_trim(cache_for_allocating(), keep);

    return host_route.is_forwarded ? next_allocator()->malloc_trim(keep) : has_released;
}

/* Blocks in other threads' caches count as in use, as they do in glibc. */
EXPORT struct mallinfo2 mallinfo2(void)
{
    INSIDE_HEAP;
    const struct cache *cache = cache_for_allocating();
    typeof(mallinfo2) *next = host_route.is_forwarded ? loader_dlsym(RTLD_NEXT, "mallinfo2") : NULL;

    if (next)
        return next();

    struct pages_usage usage = pages_usage();
    size_t pooled = usage.used - usage.direct;
    size_t small_free = size_min(slabs_free_bytes() + cache_bytes(cache), pooled);
    return (struct mallinfo2){.arena = pooled + usage.idle,
                              .hblkhd = usage.direct,
                              .fsmblks = small_free,
                              .uordblks = pooled - small_free,
                              .fordblks = usage.idle + small_free,
                              .keepcost = usage.idle};
}

EXPORT struct mallinfo mallinfo(void)
{
    struct mallinfo2 wide = mallinfo2();

    return (struct mallinfo){.arena = (int)wide.arena,
                             .ordblks = (int)wide.ordblks,
                             .smblks = (int)wide.smblks,
                             .hblks = (int)wide.hblks,
                             .hblkhd = (int)wide.hblkhd,
                             .fsmblks = (int)wide.fsmblks,
                             .uordblks = (int)wide.uordblks,
                             .fordblks = (int)wide.fordblks,
                             .keepcost = (int)wide.keepcost};
}
