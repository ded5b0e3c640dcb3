#include "pool/device/mempool.h"

#include "pool/device/job.h"
#include "pool/device/lifetime.h"
#include "pool/device/peers.h"
#include "pool/device/range.h"

/* From each pool's handle to its device. A handle that is reused is noted again. */
static struct map homes;
static struct lock homes_lock;

/* Saves a thread that keeps to one pool from taking that lock. */
static __thread struct {
    CUmemoryPool pool;
    struct device *device;
    uint64_t version;
} last_home;

void mempools_forget_all(void)
{
    homes = (struct map){0};
    homes_lock = (struct lock){0};
    last_home.pool = NULL;
}

void devices_note_mempool_change(void)
{
    __atomic_add_fetch(&devices.mempool_version, 1, __ATOMIC_RELEASE);
}

static bool allows(CUmemoryPool handle, CUmemPool_attribute flag)
{
    int is_allowed = 1;

    (void)INSIST(DRIVER(cuMemPoolGetAttribute)(handle, flag, &is_allowed));
    return is_allowed;
}

/* On a device without memory pools, the driver gets the calls, and refuses them in its own way. */
static struct mempool ask(CUdevice ordinal)
{
    struct mempool mempool = {.version = load_acquire(&devices.mempool_version)};
    CUmemoryPool handle, current;
    cuuint64_t threshold = 0;

    if (ordinal == PINNED_DEVICE || !DRIVER(cuDeviceGetDefaultMemPool) ||
        !INSIST(DRIVER(cuDeviceGetDefaultMemPool)(&handle, ordinal)) ||
        !INSIST(DRIVER(cuDeviceGetMemPool)(&current, ordinal)))
        return mempool;

    (void)INSIST(
        DRIVER(cuMemPoolGetAttribute)(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    mempool.handle = handle;
    mempool.is_current = current == handle;
    mempool.may_poll = allows(handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC);
    mempool.may_wait = allows(handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES);
    mempool.threshold = threshold;
    return mempool;
}

SLOW_PATH void mempool_refresh(struct device *device)
{
    struct mempool mempool = UNLOCKED(device, RELAXED(ask(device->ordinal)));

    if (mempool.version > device->mempool.version)
        device->mempool = mempool;
}

void devices_note_mempool(CUmemoryPool pool, CUdevice ordinal)
{
    struct device *device;

    if (!pool || !INSIST(device_get(ordinal, &device)))
        return;
    lock_acquire(&homes_lock);
    if (map_get(&homes, (uintptr_t)pool) != device && map_put(&homes, (uintptr_t)pool, device))
        devices_note_mempool_change();
    lock_release(&homes_lock);
}

struct device *mempool_device(CUmemoryPool pool)
{
    uint64_t version = load_acquire(&devices.mempool_version);

    if (unlikely(last_home.pool != pool || last_home.version != version)) {
        lock_acquire(&homes_lock);
        last_home.device = map_get(&homes, (uintptr_t)pool);
        lock_release(&homes_lock);
        last_home.pool = pool;
        last_home.version = version;
    }
    return last_home.device;
}

/* The device whose default pool this is, locked; or NULL. */
static struct device *lock_if_default(CUmemoryPool pool)
{
    for_each_device (device) {
        lock_acquire(&device->lock);
        mempool_learn(device);
        if (pool && device->mempool.handle == pool)
            return device;
        lock_release(&device->lock);
    }
    return NULL;
}

static size_t settled_chunk_bytes(const struct pool *pool)
{
    size_t bytes = 0;

    list_for_each (struct pool_chunk, chunk, &pool->idle_chunks, idle_link)
        if (block_spans_chunk(chunk->chunk.first) && !piece_of(chunk->chunk.first)->timeline)
            bytes += chunk->chunk.size;
    return bytes;
}

/* The driver's pool would have given back what is idle beyond the release threshold. */
size_t mempool_unreported(const struct device *device)
{
    const struct pool *pool = &device->async.pool;
    size_t excess = size_excess(pool_reserved(pool), device->mempool.threshold);

    if (pool->is_arena)
        return pool_free_bytes(pool);
    if (!excess)
        return 0;
    return size_min(excess, device->range ? range_idle_bytes(device) : settled_chunk_bytes(pool));
}

static size_t ask_gauge(CUmemoryPool handle, CUmemPool_attribute attribute)
{
    cuuint64_t bytes = 0;

    return handle && INSIST(DRIVER(cuMemPoolGetAttribute)(handle, attribute, &bytes)) ? bytes : 0;
}

size_t mempool_cached(struct device *device)
{
    CUmemoryPool handle = device->mempool.handle;

    return UNLOCKED(device,
                    RELAXED(size_excess(ask_gauge(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT),
                                        ask_gauge(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT))));
}

void mempool_note_growth(struct device *device)
{
    size_t beside = device->async_use.live - device->async_use.pooled;

    device->async_use.range_high =
        size_max(device->async_use.range_high, pool_reserved(&device->async.pool) + beside);
}

/* Memory that the user sized serves both kinds of call, so only its async blocks are reported. */
static bool is_sized(const struct device *device)
{
    return device->has_arenas || device->async.pool.is_arena;
}

/* To the driver our chunks are in use, all of them; and it knows nothing of an arena or a range. */
static size_t reserved_now(const struct device *device, size_t by_driver)
{
    if (is_sized(device))
        return by_driver + device->async_use.pooled;

    /* A range holds synchronous blocks too, which a program would take for the pool's spare room.
     */
    size_t in_range =
        device->range ? pool_free_bytes(&device->async.pool) + device->async_use.pooled : 0;
    return size_excess(by_driver + in_range, mempool_unreported(device));
}

/* The driver's high and ours may be from different moments, so they can't be added. Unlocks. */
static size_t reserved_high(struct device *device, size_t by_driver)
{
    CUmemoryPool handle = device->mempool.handle;

    if (!device->has_arenas && !device->range)
        return by_driver;

    size_t now = UNLOCKED(device, ask_gauge(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
    size_t ours = is_sized(device) ? device->async_use.high : device->async_use.range_high;
    return size_max(size_max(by_driver, ours), reserved_now(device, now));
}

static uint64_t correct(struct device *device, CUmemPool_attribute attribute, uint64_t bytes)
{
    bool is_apart = device->has_arenas || device->range;

    switch (attribute) {
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return size_excess(bytes, is_apart ? 0 : pool_reserved(&device->async.pool)) +
               device->async_use.pooled;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return devices.options->served & SERVE_ASYNC ? device->async_use.high : bytes;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return reserved_now(device, bytes);
    default:
        return reserved_high(device, bytes);
    }
}

static bool is_gauge(CUmemPool_attribute attribute)
{
    return attribute >= CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT &&
           attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH;
}

CUresult devices_get_mempool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute,
                                       void *value, const struct call *call)
{
    TRY(call->make(call));

    struct device *device = is_gauge(attribute) ? lock_if_default(pool) : NULL;
    if (device) {
        *(cuuint64_t *)value = correct(device, attribute, *(cuuint64_t *)value);
        lock_release(&device->lock);
    }
    return CUDA_SUCCESS;
}

CUresult devices_set_mempool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute,
                                       const struct call *call)
{
    TRY(call->make(call));
    if (!is_gauge(attribute))
        devices_note_mempool_change();

    struct device *device = is_gauge(attribute) ? lock_if_default(pool) : NULL;
    if (device) {
        if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
            device->async_use.high = device->async_use.live;
        else
            device->async_use.range_high = pool_reserved(&device->async.pool);
        lock_release(&device->lock);
    }
    return CUDA_SUCCESS;
}

/* Our idle chunks go to the driver's pool, and the program's own call says how much that keeps. */
CUresult devices_trim_mempool(CUmemoryPool pool, size_t keep, const struct call *call)
{
    struct device *device = lock_if_default(pool);

    if (device) {
        struct relaxation relaxation = visit_begin(device);

        streams_catch_up(device, NULL, ONLY_ASK);
        list_for_each (struct supply, supply, &device->supplies, link)
            if (supply->pool.has_ranges)
                range_release(device, size_excess(pool_reserved(&supply->pool), keep));
            else if (!supply->context || supply->pool.is_arena)
                reclaim_supply(supply, NULL, ONLY_ASK);
        visit_end(device, relaxation);
        lock_release(&device->lock);
    }
    return call->make(call);
}

CUresult devices_set_mempool_access(CUmemoryPool pool, const CUmemAccessDesc *changes, size_t count,
                                    const struct call *call)
{
    TRY(call->make(call));

    struct device *device = lock_if_default(pool);
    CUresult result = CUDA_SUCCESS;
    uint64_t peers = 0;

    if (!device)
        return CUDA_SUCCESS;
    for (const CUmemAccessDesc *change = changes; change < changes + count; change++) {
        if (change->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
            change->location.id >= MOST_DEVICES || change->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE)
            continue;
        peers |= UINT64_C(1) << change->location.id;
        if (device->range && result == CUDA_SUCCESS)
            result = range_share(device, change->location.id);
    }
    lock_release(&device->lock);
    if (!device->has_arenas)
        return result;

    lock_acquire(&lifetime_lock);
    device->async_peers |= peers;
    peers_open_arenas();
    lock_release(&lifetime_lock);
    return CUDA_SUCCESS;
}
