/* From a block's address to its tag, which is never 0. All zeroes is empty. Its user does the
 * locking.
 *
 * A program with millions of small blocks would miss the cache at each call on a hash table. So
 * their tags lie in arrays that mirror the address space, where neighbours in the heap are
 * neighbours too, and the program's own locality carries over. */
#ifndef TRACE_TAGS_H
#define TRACE_TAGS_H

#include "base/map.h"

#define NO_TAG 0

#define TAGS_GRAIN 16
#define TAGS_REGION ((uintptr_t)4 << 20)

/* The mirror costs a quarter of a block's size, which for a larger one is not worth it. */
#define TAGS_LARGEST_MIRRORED 1024

struct tags {
    struct map regions; /* from a region's last address to its array */
    struct map others;
};

/* Returns NULL if the address has no place in the mirror yet. */
FAST_PATH uint32_t *tags_mirror(const struct tags *tags, uintptr_t address)
{
    uint32_t *region = map_get(&tags->regions, address | (TAGS_REGION - 1));

    return region && address % TAGS_GRAIN == 0 ? &region[address % TAGS_REGION / TAGS_GRAIN] : NULL;
}

bool tags_put_slowly(struct tags *tags, uintptr_t address, size_t size, uint32_t tag);
uint32_t tags_take_slowly(struct tags *tags, uintptr_t address);

/* False if there is no memory for it. */
FAST_PATH bool tags_put(struct tags *tags, uintptr_t address, size_t size, uint32_t tag)
{
    uint32_t *place = size <= TAGS_LARGEST_MIRRORED ? tags_mirror(tags, address) : NULL;

    if (unlikely(!place))
        return tags_put_slowly(tags, address, size, tag);
    *place = tag;
    return true;
}

/* Returns the address's tag, or NO_TAG. */
static inline uint32_t tags_get(const struct tags *tags, uintptr_t address)
{
    const uint32_t *place = tags_mirror(tags, address);

    return place && *place ? *place : (uint32_t)(uintptr_t)map_get(&tags->others, address);
}

/* Forgets the address, and returns the tag that it had, or NO_TAG. */
FAST_PATH uint32_t tags_take(struct tags *tags, uintptr_t address)
{
    uint32_t *place = tags_mirror(tags, address), tag = place ? *place : NO_TAG;

    if (unlikely(tag == NO_TAG))
        return tags_take_slowly(tags, address);
    *place = NO_TAG;
    return tag;
}

/* Forgets every address, and returns the memory. */
void tags_clear(struct tags *tags);

#endif
