#include "shim/host/route.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim/host/exempt.h"
#include "shim/host/fork.h"
#include "shim/host/next.h"
#include "trace/recorder.h"

/* An exiting thread frees a few blocks after its destructors have run. A cache made for those would
 * never be destroyed, so a thread that only frees must show that it means to go on. */
#define FREES_WORTH_A_CACHE 256

struct route host_route = {.smallest_traced = SIZE_MAX};

static struct cache no_cache;
static pthread_key_t exit_key;
static bool has_exit_key;

__thread struct cache *fast_cache = &no_cache;

/* NULL until the thread has had its one chance of a cache. */
static __thread struct cache *own_cache;
static __thread unsigned uncached_frees;

static void on_thread_exit(void *cache)
{
    INSIDE_HEAP;

    fast_cache = own_cache = &no_cache;
    cache_destroy(cache);
}

/* Calls made meanwhile, by this thread or another, go to the heap without a cache. */
SLOW_PATH static void settle(void)
{
    static bool is_begun;

    if (!environ || __atomic_exchange_n(&is_begun, true, __ATOMIC_RELAXED))
        return;

    const struct options *options = process_options();
    if (options->served & SERVE_HOST) {
        pages_configure(&options->host, (struct pages_hooks){trace_host_reserved, host_is_exempt});
        has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
    } else {
        next_allocator();
        store_release(&host_route.is_forwarded, true);
    }
    store_release(&host_route.smallest_traced, trace_host_threshold());
    store_release(&host_route.is_settled, true);
}

SLOW_PATH static struct cache *start_cache(void)
{
    if (!load_acquire(&host_route.is_settled))
        return &no_cache;

    int saved_errno = errno;
    struct cache *cache;

    /* pthread_setspecific may allocate. */
    own_cache = &no_cache;
    if (has_exit_key && (cache = cache_create())) {
        if (pthread_setspecific(exit_key, cache) == 0)
            own_cache = cache;
        else
            cache_destroy(cache);
    }
    if (host_route.smallest_traced > CLASS_LARGEST)
        fast_cache = own_cache;
    errno = saved_errno;
    return own_cache;
}

struct cache *cache_for_allocating(void)
{
    if (likely(own_cache))
        return own_cache;
    settle();
    return start_cache();
}

struct cache *cache_for_freeing(void)
{
    if (likely(own_cache))
        return own_cache;
    return ++uncached_frees < FREES_WORTH_A_CACHE ? &no_cache : start_cache();
}

/* What comes first may be only a wrapper, or a program's own stub for our malloc. */
static bool is_shadowed(const struct next_allocator *next)
{
    if (next->first_malloc == malloc)
        return false;

    void *block = next->first_malloc(1);
    bool is_foreign = block && !heap_owns(block);
    next->first_free(block);
    return is_foreign;
}

/* Calls that the other allocator doesn't define still reach us, and its free would choke on our
 * blocks. A program with an allocator of its own chose that; two in LD_PRELOAD is likely a slip. */
static void stand_aside(const struct next_allocator *next)
{
    const char *preloaded = getenv("LD_PRELOAD");
    Dl_info first;

    fast_cache = own_cache = &no_cache;
    has_exit_key = false;
    store_release(&host_route.smallest_traced, SIZE_MAX);
    store_release(&host_route.is_forwarded, true);
    if (!preloaded || !dladdr(next->first_malloc, &first))
        return;

    const char *name = basename(first.dli_fname);
    message(strstr(name, ".so") && strstr(preloaded, name) ? LOG_WARN : LOG_DEBUG,
            "%s serves malloc, so host memory is neither pooled nor traced; put libgpupool.so "
            "first in LD_PRELOAD, or leave host out of GPUPOOL_POOL",
            name);
}

/* A lookup clears dlerror, so it is better done now than in the middle of the program. */
__attribute__((constructor)) static void start_host(void)
{
    int saved_errno = errno;

    settle();
    host_watch_forks();

    const struct next_allocator *next = next_allocator();
    if (!host_route.is_forwarded && is_shadowed(next))
        stand_aside(next);
    errno = saved_errno;
}
