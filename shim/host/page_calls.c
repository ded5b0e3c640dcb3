/* The calls by which a program changes the heap's pages, or the room that they have. Each goes on
 * to its next definition unchanged, and the heap takes note. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "pool/host/kernel.h"
#include "shim/host/route.h"
#include "shim/symbols.h"

#define NEXT(name)                                                     \
    ({                                                                 \
        static typeof(name) *next;                                     \
        if (unlikely(!load_relaxed(&next)))                            \
            store_relaxed(&next, (typeof(name) *)symbols_next(#name)); \
        load_relaxed(&next);                                           \
    })

/* The heap's own calls would bind to the definition below, and miss a wrapper in front of it. */
__attribute__((constructor)) static void find_first_madvise(void)
{
    store_relaxed(&kernel_madvise, (typeof(madvise) *)symbols_first("madvise"));
}

/* Even a call that fails may have changed some of the pages. */
static void note(const void *address, size_t size, enum alteration alteration)
{
    if (!heap_entries)
        atlas_note_altered((uintptr_t)address, size, alteration);
}

/* Advice that acts once. Any other, known or not, is taken to last. */
static bool leaves_no_setting(int advice)
{
    enum {
        COLD = 20,
        PAGEOUT,
        POPULATE_READ,
        POPULATE_WRITE,
        DONTNEED_LOCKED,
        COLLAPSE
    };

    return advice == MADV_WILLNEED || advice == MADV_DONTNEED || advice == MADV_FREE ||
           (advice >= COLD && advice <= COLLAPSE);
}

EXPORT int madvise(void *address, size_t size, int advice)
{
    if (advice == MADV_HUGEPAGE || advice == MADV_NOHUGEPAGE)
        note(address, size, ALTERED_SIZE);
    else if (!leaves_no_setting(advice))
        note(address, size, ALTERED_OTHERWISE);
    return NEXT(madvise)(address, size, advice);
}

EXPORT int mprotect(void *address, size_t size, int protection)
{
    note(address, size, ALTERED_OTHERWISE);
    return NEXT(mprotect)(address, size, protection);
}

EXPORT int pkey_mprotect(void *address, size_t size, int protection, int key)
{
    note(address, size, ALTERED_OTHERWISE);
    return NEXT(pkey_mprotect)(address, size, protection, key);
}

EXPORT int mlock(const void *address, size_t size)
{
    note(address, size, ALTERED_OTHERWISE);
    return NEXT(mlock)(address, size);
}

EXPORT int mlock2(const void *address, size_t size, unsigned flags)
{
    note(address, size, ALTERED_OTHERWISE);
    return NEXT(mlock2)(address, size, flags);
}

/* Passes on the result of a call that may have set a limit. */
static int heed(int result, int resource, const void *limit)
{
    if (result == 0 && limit && !heap_entries &&
        (resource == RLIMIT_AS || resource == RLIMIT_DATA)) {
        INSIDE_HEAP;

        pages_heed_address_limit();
    }
    return result;
}

EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    return heed(NEXT(setrlimit)(resource, limit), resource, limit);
}

EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
    return heed(NEXT(setrlimit64)(resource, limit), resource, limit);
}

EXPORT int prlimit(pid_t pid, enum __rlimit_resource resource, const struct rlimit *limit,
                   struct rlimit *old)
{
    return heed(NEXT(prlimit)(pid, resource, limit, old), resource, limit);
}

EXPORT int prlimit64(pid_t pid, enum __rlimit_resource resource, const struct rlimit64 *limit,
                     struct rlimit64 *old)
{
    return heed(NEXT(prlimit64)(pid, resource, limit, old), resource, limit);
}
