/* Questions about what the pools hold. */
#include "pool/device/ledger.h"

static void *find_chunk(struct device *device, const void *address)
{
    list_for_each (struct supply, supply, &device->supplies, link) {
        struct pool_chunk *chunk = pool_chunk_at(&supply->pool, (uintptr_t)address);

        if (chunk)
            return chunk;
    }
    return NULL;
}

static const struct allocation *allocation_in(const struct pool_chunk *chunk, uintptr_t address)
{
    const struct allocation *allocation = map_get(&device_hint->allocations, address);
    const struct block *block = chunk->chunk.first;

    if (allocation && allocation->piece)
        return allocation;
    while (block_end(block) <= address)
        block = block->next;

    allocation = piece_is_live(piece_of(block)) ? piece_of(block)->user : NULL;
    return allocation && address - allocation->extent.address < allocation->extent.size ? allocation
                                                                                        : NULL;
}

enum whereabouts devices_locate(uintptr_t address, struct placement *placement)
{
    const struct pool_chunk *chunk = device_search(find_chunk, (const void *)address);

    if (!chunk)
        return OUTSIDE_POOLS;

    const struct allocation *allocation = allocation_in(chunk, address);
    if (allocation)
        *placement =
            (struct placement){allocation->extent, chunk->chunk.address, chunk->chunk.size};
    lock_release(&device_hint->lock);
    return allocation ? IN_LIVE_BLOCK : IN_FREE_MEMORY;
}

struct device_usage devices_usage(CUdevice ordinal)
{
    struct device *device = device_if_used(ordinal);
    struct device_usage usage = {0};

    if (!device)
        return usage;

    lock_acquire(&device->lock);
    usage.direct = device->direct;
    list_for_each (struct supply, supply, &device->supplies, link) {
        usage.used += supply->pool.used;
        usage.reserved += supply->pool.buddy.reserved;
        usage.largest_pooled = size_max(usage.largest_pooled, supply->policy.largest_pooled);
    }
    lock_release(&device->lock);
    return usage;
}

static const char *check_device(const struct device *device)
{
    size_t reserved = 0;

    list_for_each (struct supply, supply, &device->supplies, link) {
        const char *fault = pool_check(&supply->pool);

        if (fault)
            return fault;
        reserved += supply->pool.buddy.reserved;
    }
    if (device->charged < reserved + device->direct)
        return "a device holds more than it has been charged";
    return device->charged <= device->limit ? NULL : "a device is over its limit";
}

const char *devices_check(void)
{
    const char *fault = NULL;

    for_each_device (device) {
        lock_acquire(&device->lock);
        fault = fault ? fault : check_device(device);
        lock_release(&device->lock);
    }
    return fault;
}
