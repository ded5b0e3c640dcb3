#include "pool/device/survey.h"

#include "pool/device/context.h"
#include "pool/device/ipc.h"

static void *find_chunk(struct device *device, const void *address)
{
    list_for_each (struct supply, supply, &device->supplies, link) {
        struct pool_chunk *chunk = pool_chunk_at(&supply->pool, (uintptr_t)address);

        if (chunk)
            return chunk;
    }
    return NULL;
}

static struct allocation *allocation_in(const struct pool_chunk *chunk, uintptr_t address)
{
    struct allocation *allocation = map_get(&device_hint->allocations, address);
    const struct block *block = chunk->chunk.first;

    if (allocation && allocation->piece)
        return allocation;
    while (block_end(block) <= address)
        block = block->next;

    allocation = piece_is_live(piece_of(block)) ? piece_of(block)->user : NULL;
    return allocation && address - allocation->extent.address < allocation->extent.size ? allocation
                                                                                        : NULL;
}

enum whereabouts survey_lock_block(uintptr_t address, struct allocation **allocation)
{
    const struct pool_chunk *chunk;

    do
        chunk = device_search(find_chunk, (const void *)address);
    while (chunk && device_outwait_ending(container_of(chunk->pool, struct supply, pool)->context));
    if (!chunk)
        return OUTSIDE_POOLS;
    *allocation = allocation_in(chunk, address);
    if (*allocation)
        return IN_LIVE_BLOCK;
    lock_release(&device_hint->lock);
    return IN_FREE_MEMORY;
}

enum whereabouts devices_locate(uintptr_t address, struct placement *placement)
{
    struct allocation *allocation;
    enum whereabouts whereabouts = survey_lock_block(address, &allocation);

    if (whereabouts == OUTSIDE_POOLS)
        return imports_locate(address, placement);
    if (whereabouts == IN_LIVE_BLOCK) {
        struct device *device = device_hint;
        const struct extent *extent = &allocation->extent;

        *placement = (struct placement){
            extent->address,
            extent->size,
            piece_chunk(allocation->piece)->chunk.address,
            block_id(SLOT_OF(device->ordinal), allocation->serial),
            allocation->context && device->range ? allocation->context->facts.handle : NULL,
            extent->kind == MEMORY_ASYNC ? device->mempool.handle : NULL};
        lock_release(&device->lock);
    }
    return whereabouts;
}

size_t devices_total(size_t total)
{
    return size_min(total, limit_bytes(devices.options->device.limit, total));
}

CUresult devices_get_info(size_t *free, size_t *total)
{
    size_t driver_free = 0, driver_total = 0;
    struct context *context;
    CUcontext handle;

    TRY(DRIVER(cuMemGetInfo_v2)(&driver_free, &driver_total));
    TRY(context_current(&handle));
    TRY(context_lock(handle, &context));

    struct device *device = context->device;
    size_t bytes = 0;
    list_for_each (struct supply, supply, &device->supplies, link)
        bytes += pool_free_bytes(&supply->pool);

    /* Graphs aren't charged, but a program may check that free and used fit in the total. */
    size_t allowed = size_min(device_headroom(device), driver_total) + bytes;
    if (device->limit < driver_total)
        allowed = size_excess(allowed, device->in_graphs);
    device->said_free =
        size_min(size_min(driver_free + bytes, allowed), size_min(driver_total, device->limit));
    device->said_at = device->serial;
    if (free)
        *free = device->said_free;
    if (total)
        *total = size_min(driver_total, device->limit);
    lock_release(&device->lock);
    return CUDA_SUCCESS;
}

bool devices_have_arenas(CUdevice ordinal)
{
    const struct device *device = device_if_used(ordinal);

    return device && device->has_arenas;
}

uint64_t devices_count_allocations(CUdevice ordinal)
{
    const struct device *device = device_if_used(ordinal);

    return device ? load_relaxed(&device->serial) : 0;
}

struct device_usage devices_usage(CUdevice ordinal)
{
    struct device *device = device_if_used(ordinal);
    struct device_usage usage = {0};

    if (!device)
        return usage;

    lock_acquire(&device->lock);
    usage.direct = device->direct;
    usage.released = device->released;
    list_for_each (struct supply, supply, &device->supplies, link) {
        usage.used += supply->pool.used;
        usage.reserved += pool_reserved(&supply->pool);
        usage.largest_pooled = size_max(usage.largest_pooled, supply->policy.largest_pooled);
        usage.largest_hit = size_max(usage.largest_hit, pool_largest_hit(&supply->pool));
        usage.idle += supply->pool.has_ranges ? pool_idle(&supply->pool)
                                              : pool_idle_chunk_bytes(&supply->pool);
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
        reserved += pool_reserved(&supply->pool);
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
