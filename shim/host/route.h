/* Where a thread's calls go. The loader and other libraries allocate before any constructor of ours
 * runs, so the first call that finds an environment settles this. Until then the heap serves, with
 * its defaults; that is safe whatever is decided, since a block's address tells whose it is. */
#ifndef SHIM_HOST_ROUTE_H
#define SHIM_HOST_ROUTE_H

#include "pool/host/heap.h"

struct route {
    bool is_settled;
    bool is_forwarded;      /* to the next allocator */
    size_t smallest_traced; /* SIZE_MAX for none */
};

extern struct route host_route;

/* For the fast paths, which test nothing else. While calls on small blocks need more than the heap,
 * this is a cache of all zeroes, and so they fall through. */
extern __thread struct cache *fast_cache;

/* The cache for an allocation or a free in the heap. The first also settles the route. */
struct cache *cache_for_allocating(void);
struct cache *cache_for_freeing(void);

#endif
