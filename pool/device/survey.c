#include "pool/device/survey.h"

#include "pool/device/capture.h"
#include "pool/device/ipc.h"
#include "pool/device/mempool.h"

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

/* What lies between live blocks serves only requests that fit there, so it doesn't count. Nor does
 * what a capture keeps from going back. An arena is the exception: the user made it for the program
 * to allocate from. */
static size_t idle_bytes(const struct device *device)
{
    bool is_range_held = device->range && !device->async.pool.is_arena && capture_is_underway();
    size_t bytes = is_range_held ? 0 : mempool_unreported(device);

    list_for_each (struct supply, supply, &device->supplies, link)
        if (supply->context && supply->pool.is_arena)
            bytes += pool_free_bytes(&supply->pool);
        else if (supply->context && !context_has_capturing_user(supply->context))
            bytes += pool_idle_chunk_bytes(&supply->pool);
    return bytes;
}

/* Unlocks. */
static size_t free_bytes(struct device *device, size_t driver_free)
{
    device->measured.free = driver_free;
    device->measured.charged = device->charged;
    if (pool_idle(&device->async.pool))
        mempool_learn(device);
    if (device->limit >= device->total)
        return driver_free + idle_bytes(device);

    /* Neither is charged, but a program may check that free and reserved fit in the total. */
    size_t uncharged = mempool_cached(device);
    uncharged += device->in_graphs;

    size_t idle = idle_bytes(device);
    return size_min(driver_free + idle, size_excess(device_headroom(device) + idle, uncharged));
}

CUresult devices_get_info(size_t *free, size_t *total)
{
    size_t said_free = 0, said_total = 0;
    struct context *context;
    CUcontext handle;

    TRY(DRIVER(cuMemGetInfo_v2)(&said_free, &said_total));
    said_total = devices_total(said_total);
    if (context_current(&handle) == CUDA_SUCCESS &&
        context_lock(handle, &context) == CUDA_SUCCESS) {
        struct device *device = context->device;

        said_free = device->said_free = size_min(free_bytes(device, said_free), said_total);
        device->said_at = device->serial;
        lock_release(&device->lock);
    }
    if (free)
        *free = size_min(said_free, said_total);
    if (total)
        *total = said_total;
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
