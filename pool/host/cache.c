#include "pool/host/cache.h"

#include <string.h>

#include "pool/host/slabs.h"

/* A stack starts with room for about this much, which comes to under 5 MiB in all. */
#define STACK_BYTES (64 * KIB)
#define FEWEST_SLOTS 8
#define MOST_SLOTS 128

/* How far one stack may deepen, and all of a cache's together. */
#define DEEPENING_FACTOR 4
#define DEEPENING_BYTES (8 * MIB)

_Static_assert(CLASSES <= 64, "a word has a bit for each class");

static size_t first_capacity(unsigned size_class)
{
    return size_min(size_max(STACK_BYTES / class_size(size_class), FEWEST_SLOTS), MOST_SLOTS);
}

static size_t largest_capacity(unsigned size_class)
{
    return size_min(first_capacity(size_class) * DEEPENING_FACTOR, MOST_SLOTS);
}

static size_t capacity(const struct stack *stack)
{
    return (size_t)(stack->ceiling - stack->bottom);
}

static unsigned depth(const struct stack *stack)
{
    return (unsigned)(stack->top - stack->bottom);
}

static size_t cache_size(void)
{
    size_t slots = 0;

    for (unsigned size_class = 1; size_class < CLASSES; size_class++)
        slots += largest_capacity(size_class);
    return sizeof(struct cache) + slots * sizeof(void *);
}

/* A cache is itself a small block. */
struct cache *cache_create(void)
{
    void *block;

    if (!slabs_take(class_of(cache_size()), &block + 1, 1))
        return NULL;

    struct cache *cache = block;
    void **slots = cache->slots;
    cache->stacks[0] = (struct stack){0};
    cache->spilled_last = cache->deepened_bytes = 0;
    for (unsigned size_class = 1; size_class < CLASSES; size_class++) {
        cache->stacks[size_class] = (struct stack){.top = slots,
                                                   .bottom = slots,
                                                   .ceiling = slots + first_capacity(size_class),
                                                   .reciprocal = class_reciprocal(size_class)};
        slots += largest_capacity(size_class);
    }
    return cache;
}

void cache_destroy(struct cache *cache)
{
    void *block = cache;

    cache_flush(cache);
    slabs_give(class_of(cache_size()), &block, 1);
}

/* A stack that runs dry after a spill gave away blocks that it needed. One that only fills, or only
 * drains, would gain nothing from more room. */
static void deepen_if_too_shallow(struct cache *cache, unsigned size_class)
{
    struct stack *stack = &cache->stacks[size_class];
    uint64_t bit = UINT64_C(1) << size_class;

    if (!(cache->spilled_last & bit))
        return;
    cache->spilled_last &= ~bit;

    size_t slots = size_min(capacity(stack) / 2, largest_capacity(size_class) - capacity(stack));
    size_t bytes = cache->deepened_bytes + slots * class_size(size_class);
    if (bytes <= DEEPENING_BYTES) {
        cache->deepened_bytes = bytes;
        stack->ceiling += slots;
    }
}

/* Batches pass through the call's own frame, here and below: the page heap can reach a hook that
 * the program put on madvise, and that may allocate from this very cache. */
void *cache_refill_and_pop(struct cache *cache, unsigned size_class)
{
    struct stack *stack = &cache->stacks[size_class];
    void *batch[MOST_SLOTS / 2], **end = batch + COUNT_OF(batch);

    deepen_if_too_shallow(cache, size_class);

    unsigned count = slabs_take(size_class, end, (unsigned)size_max(capacity(stack) / 2, 1));
    if (unlikely(!count))
        return NULL;
    if (unlikely(depth(stack))) {
        slabs_give(size_class, end - count, count - 1);
    } else if (count > 1) {
        stack->top = mempcpy(stack->bottom, end - count, (count - 1) * sizeof(void *));
    }
    return set_mark(end[-1], false);
}

/* The oldest go, being the least likely to be in the processor's cache. */
static void spill(struct stack *stack, unsigned size_class, unsigned count)
{
    void *oldest[MOST_SLOTS];

    stack->top -= count;
    memcpy(oldest, stack->bottom, count * sizeof(void *));
    memmove(stack->bottom, stack->bottom + count, depth(stack) * sizeof(void *));
    slabs_give(size_class, oldest, count);
}

void cache_spill_and_push(struct cache *cache, unsigned size_class, void *block)
{
    struct stack *stack = &cache->stacks[size_class];

    if (likely(stack->bottom)) {
        cache->spilled_last |= UINT64_C(1) << size_class;
        spill(stack, size_class, (depth(stack) + 1) / 2);
    }
    if (unlikely(!cache_push(cache, block))) {
        set_mark(block, true);
        slabs_give(size_class, &block, 1);
    }
}

void cache_flush(struct cache *cache)
{
    for (unsigned size_class = 1; size_class < CLASSES; size_class++)
        if (cache_has(cache, size_class))
            spill(&cache->stacks[size_class], size_class, depth(&cache->stacks[size_class]));
}

size_t cache_bytes(const struct cache *cache)
{
    size_t bytes = 0;

    for (unsigned size_class = 1; size_class < CLASSES; size_class++)
        bytes += depth(&cache->stacks[size_class]) * class_size(size_class);
    return bytes;
}
