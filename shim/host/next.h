/* The allocator that the program would have had without us: glibc's, or one preloaded after us. It
 * gets back its own blocks, and serves everything when GPUPOOL_POOL leaves the host out. */
#ifndef SHIM_HOST_NEXT_H
#define SHIM_HOST_NEXT_H

#include <malloc.h>

struct next_allocator {
    void *(*malloc)(size_t size);
    void *(*calloc)(size_t count, size_t size);
    void *(*memalign)(size_t alignment, size_t size);
    void *(*realloc)(void *block, size_t size);
    void (*free)(void *block);
    size_t (*malloc_usable_size)(void *block);
    int (*malloc_trim)(size_t keep);

    /* What the program's own calls reach: ours, unless another allocator is ahead of us. */
    void *(*first_malloc)(size_t size);
    void (*first_free)(void *block);
};

/* The first call looks the functions up, which may allocate. */
const struct next_allocator *next_allocator(void);

#endif
