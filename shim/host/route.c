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
    fast_cache = own_cache = &no_cache;
    cache_destroy(cache);
}

static bool is_exempt(void)
{
    return host_exemptions > 0;
}

/* Calls made meanwhile, by this thread or another, go to the heap without a cache. */
SLOW_PATH static void settle(void)
{
    static bool is_begun;

    if (!environ || __atomic_exchange_n(&is_begun, true, __ATOMIC_RELAXED))
        return;

    const struct options *options = process_options();
    if (options->served & SERVE_HOST) {
        pages_configure(&options->host, (struct pages_hooks){trace_host_reserved, is_exempt});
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

/* A program with an allocator of its own chose that; two in LD_PRELOAD is likely a mistake. */
static void mention_if_shadowed(void)
{
    void *(*first_malloc)(size_t) = dlsym(RTLD_DEFAULT, "malloc");
    void (*first_free)(void *) = dlsym(RTLD_DEFAULT, "free");
    const char *preloaded = getenv("LD_PRELOAD");
    Dl_info first;

    if (first_malloc == malloc || !first_malloc || !first_free || !preloaded)
        return;

    /* It may be only a wrapper, or a program's own stub for ours. */
    void *block = first_malloc(1);
    bool is_shadowed = !heap_owns(block);
    first_free(block);
    if (!is_shadowed || !dladdr(first_malloc, &first))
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
    next_allocator();
    host_watch_forks();
    if (!host_route.is_forwarded)
        mention_if_shadowed();
    errno = saved_errno;
}
