#include "trace/tags.h"

#include "base/meta.h"

#define MIRROR_SIZE (TAGS_REGION / TAGS_GRAIN * sizeof(uint32_t))

/* Below this many blocks the hash table stays in the cache, and small traces need no mirror. */
#define FEWEST_WORTH_A_MIRROR 1024

static bool add_region(struct tags *tags, uintptr_t address)
{
    void *region = meta_map(MIRROR_SIZE);

    if (region && map_put(&tags->regions, address | (TAGS_REGION - 1), region))
        return true;
    meta_unmap(region, MIRROR_SIZE);
    return false;
}

__attribute__((noinline)) bool tags_put_slowly(struct tags *tags, uintptr_t address, size_t size,
                                               uint32_t tag)
{
    if (size <= TAGS_LARGEST_MIRRORED && address % TAGS_GRAIN == 0 &&
        tags->others.count >= FEWEST_WORTH_A_MIRROR && add_region(tags, address)) {
        *tags_mirror(tags, address) = tag;
        return true;
    }
    return address && map_put(&tags->others, address, (void *)(uintptr_t)tag);
}

__attribute__((noinline)) uint32_t tags_take_slowly(struct tags *tags, uintptr_t address)
{
    return (uint32_t)(uintptr_t)map_remove(&tags->others, address);
}

void tags_clear(struct tags *tags)
{
    for (size_t i = 0; i < tags->regions.capacity; i++)
        meta_unmap(tags->regions.entries[i].value, MIRROR_SIZE);
    map_clear(&tags->regions);
    map_clear(&tags->others);
}
