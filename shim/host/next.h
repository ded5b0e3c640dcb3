/* The allocator that the program would have had without us: glibc's, or one loaded after us. It
 * gets back its own blocks, and serves whatever the heap doesn't. */
#ifndef SHIM_HOST_NEXT_H
#define SHIM_HOST_NEXT_H

#include <link.h>
#include <malloc.h>

struct allocator {
    void *(*malloc)(size_t size);
    void *(*calloc)(size_t count, size_t size);
    void *(*memalign)(size_t alignment, size_t size);
    void *(*realloc)(void *block, size_t size);
    void (*free)(void *block);
    size_t (*malloc_usable_size)(void *block);
    int (*malloc_trim)(size_t keep);
};

enum next_kind {
    NEXT_PLAIN,     /* it takes blocks only through functions that we define too */
    NEXT_EXTENDED,  /* it has ways of its own to free a block, which can't take ours */
    NEXT_SANITIZER, /* it must see every block, and who asked for it */
};

struct allocators {
    struct allocator next;
    struct allocator aliased; /* what __libc_malloc and its kin would have reached */
    struct allocator first;   /* what the program's calls reach: ours, unless another is ahead */
    const struct link_map *next_home;
    enum next_kind next_kind;
};

/* Calls nothing, so it is safe anywhere. */
const struct allocators *allocators(void);

static inline const struct allocator *next_allocator(void)
{
    return &allocators()->next;
}

#endif
