/* A thread's own small blocks: a stack of addresses for each class, used with no lock and no atomic
 * instruction. Blocks move to and from the slabs by half a stack, whichever thread allocated them.
 *
 * A cache of all zeroes is both empty and full, so a thread that has none needs no test for it. */
#ifndef POOL_HOST_CACHE_H
#define POOL_HOST_CACHE_H

#include "pool/host/atlas.h"
#include "pool/host/classes.h"

struct stack {
    _Alignas(32) void **top; /* just above the newest block */
    void **bottom, **ceiling;
    uint64_t reciprocal; /* of the class's size */
};

struct cache {
    struct stack stacks[CLASSES]; /* that of class 0 stays all zeroes */
    uint64_t spilled_last;        /* a bit for each class that hasn't refilled since it spilled */
    size_t deepened_bytes;        /* the room that the stacks have gained */
    void *slots[];
};

/* The second word of a freed small block holds its mark, which is how a second free is seen. A live
 * block holds its own mark by a chance of one in 2^64. Programs write more to the first word, both
 * just before a free, which would stall the read, and after, which would erase the mark. */
struct __attribute__((may_alias)) marked_block {
    uintptr_t untouched, mark;
};

FAST_PATH uintptr_t freed_mark(const void *block)
{
    return (uintptr_t)block ^ UINT64_C(0xd6e8feb86659fd93);
}

FAST_PATH bool is_marked(const void *block)
{
    return ((const struct marked_block *)block)->mark == freed_mark(block);
}

FAST_PATH void *set_mark(void *block, bool is_freed)
{
    ((struct marked_block *)block)->mark = is_freed ? freed_mark(block) : 0;
    return block;
}

FAST_PATH bool cache_has(const struct cache *cache, unsigned size_class)
{
    return cache->stacks[size_class].top != cache->stacks[size_class].bottom;
}

FAST_PATH void *cache_pop(struct cache *cache, unsigned size_class)
{
    return set_mark(*--cache->stacks[size_class].top, false);
}

/* Takes any pointer at all. False unless it is a live small block, and there was room for it. */
FAST_PATH bool cache_push(struct cache *cache, void *block)
{
    uint32_t tag = atlas_tag((uintptr_t)block);
    struct stack *stack = &cache->stacks[tag_class(tag)];
    void **top = stack->top;

    if (unlikely(top == stack->ceiling) ||
        unlikely(tag_offset(tag, (uintptr_t)block) * stack->reciprocal >= stack->reciprocal) ||
        unlikely(is_marked(block)))
        return false;
    stack->top = top + 1;
    *top = block;
    set_mark(block, true);
    return true;
}

/* Returns an empty cache, or NULL. */
struct cache *cache_create(void);
void cache_destroy(struct cache *cache);

/* For when cache_has and cache_push say no. The block must be known to be live. */
void *cache_refill_and_pop(struct cache *cache, unsigned size_class);
void cache_spill_and_push(struct cache *cache, unsigned size_class, void *block);

/* Gives every block back to its slab. */
void cache_flush(struct cache *cache);

size_t cache_bytes(const struct cache *cache);

#endif
