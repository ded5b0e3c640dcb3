#include "pool/device/supply.h"

#include "pool/runs.h"

void supply_init(struct supply *supply, struct device *device, struct context *context)
{
    pool_init(&supply->pool, context && devices.has_arenas);
    policy_init(&supply->policy, &devices.options->device);
    supply->device = device;
    supply->context = context;
    supply->available = SIZE_MAX;
    list_append(&device->supplies, &supply->link);
}

void supply_abandon(struct supply *supply)
{
    struct device *device = supply->device;

    list_for_each (struct chunk, chunk, &supply->pool.buddy.chunks, link)
        devices.observer->release(device->ordinal, chunk->address, chunk->size);
    device->charged -= supply->pool.buddy.reserved;
    pool_clear(&supply->pool);
    list_remove(&supply->link);
}

static CUresult fetch(const struct supply *supply, CUstream stream, size_t length,
                      CUdeviceptr *address)
{
    if (supply->context)
        return IN_CONTEXT(supply->context->facts.handle, DRIVER(cuMemAlloc_v2)(address, length));
    return DRIVER(cuMemAllocAsync)(address, length, stream);
}

/* With no `stream`, cuMemFree needs a `context` to be current: any will do for the default pool. */
static CUresult send_back(CUcontext context, CUstream stream, uintptr_t address)
{
    if (stream)
        return DRIVER(cuMemFreeAsync)(address, stream);
    if (!context)
        return DRIVER(cuMemFree_v2)(address);
    return IN_CONTEXT(context, DRIVER(cuMemFree_v2)(address));
}

static CUcontext context_for_freeing(const struct supply *supply)
{
    const struct link *contexts = &supply->device->context_list;

    if (supply->context)
        return supply->context->facts.handle;
    if (list_is_empty(contexts))
        return NULL;
    return container_of(contexts->next, struct context, link)->facts.handle;
}

/* Frees `unused`, if there is one, in the order of `stream`, if there is one. */
static void shelve(struct supply *supply, struct piece *unused, struct stream *stream)
{
    if (!stream) {
        if (unused)
            pool_put(unused);
        return;
    }

    struct fence *fence = stream_owe(stream, &supply->pool);
    if (unused)
        pool_put_pending(unused, &stream->timeline, stream->owed, fence_hold(fence));
    if (fence)
        UNLOCKED(supply->device,
                 fence_record(fence, stream->context->facts.handle, stream->handle));
}

static struct piece *adopt(struct supply *supply, uintptr_t address, struct chunk_plan plan,
                           enum shelf shelf)
{
    struct piece *piece = pool_add_chunk(&supply->pool, address, plan.length, shelf, plan.is_sized);

    if (piece)
        devices.observer->grow(supply->device->ordinal, address, plan.length);
    return piece;
}

CUresult supply_grow(struct supply *supply, struct stream *stream, struct chunk_plan plan,
                     size_t size, struct piece **piece)
{
    struct device *device = supply->device;
    struct stream *order = supply->context ? NULL : stream;
    CUstream handle = order ? order->handle : NULL;
    CUdeviceptr address = 0;

    if (plan.length > device_headroom(device))
        return CUDA_ERROR_OUT_OF_MEMORY;

    device->charged += plan.length;
    device->in_transit++;
    CUresult result = UNLOCKED(device, fetch(supply, handle, plan.length, &address));
    if (result == CUDA_SUCCESS) {
        *piece = adopt(supply, address, plan, pool_shelf(&supply->pool, size));
        if (!*piece) {
            UNLOCKED(device,
                     send_back(stream ? stream->context->facts.handle : NULL, handle, address));
            result = CUDA_ERROR_OUT_OF_MEMORY;
        }
    }
    device->in_transit--;
    if (result != CUDA_SUCCESS) {
        device->charged -= plan.length;
        return result;
    }

    policy_note_growth(&supply->policy, &supply->pool);
    shelve(supply, pool_cut(*piece, size), order);
    return CUDA_SUCCESS;
}

bool supply_release(struct supply *supply, struct stream *stream, unsigned choice)
{
    struct device *device = supply->device;
    bool is_ordered = !supply->context && stream && stream->timeline.home == &supply->pool;
    struct stream *order = is_ordered ? stream : NULL;
    struct run run = run_of_idle_chunk(&supply->pool, order ? &order->timeline : NULL, choice);

    if (!run.first || (supply->context && context_has_capturing_user(supply->context)))
        return false;
    if (block_spans_chunk(&run.first->block) && !run.first->timeline)
        order = NULL;

    /* It is forgotten first, because the driver may give its address to another thread at once. */
    struct pool_chunk chunk = *piece_chunk(run.first);
    struct chunk_plan plan = {chunk.chunk.size, chunk.is_sized};
    CUcontext context = context_for_freeing(supply);
    pool_remove_chunk(pool_take_run(run.first, run.length));
    devices.observer->release(device->ordinal, chunk.chunk.address, plan.length);

    device->in_transit++;
    CUresult result =
        UNLOCKED(device, send_back(context, order ? order->handle : NULL, chunk.chunk.address));
    device->in_transit--;
    if (result != CUDA_SUCCESS) {
        shelve(supply, adopt(supply, chunk.chunk.address, plan, chunk.shelf), order);
        return false;
    }
    device->charged -= plan.length;
    device->releases++;
    return true;
}

void supply_flush_default_pool(struct device *device)
{
    CUmemoryPool handle = device->mempool.handle;

    if (handle)
        UNLOCKED(device, DRIVER(cuMemPoolTrimTo)(handle, 0));
}

void supply_trim(struct supply *supply, size_t keep)
{
    bool has_released = false;

    while (supply->pool.idle > keep && supply_release(supply, NULL, 0))
        has_released = true;
    if (!has_released)
        return;
    policy_note_trim(&supply->policy);
    if (!supply->context)
        supply_flush_default_pool(supply->device);
}

size_t supply_keep(struct supply *supply)
{
    size_t keep = policy_keep(&supply->policy, &supply->pool, clock_ns);

    /* A program that raises the release threshold has said how much it wants to stay reserved. */
    if (!supply->context && devices.options->device.keep == KEEP_AUTO)
        keep = size_max(keep, size_excess(supply->device->mempool.threshold,
                                          supply->pool.buddy.reserved - supply->pool.idle));
    return keep;
}

void supply_tidy(struct supply *supply)
{
    const struct context *context = supply->context;
    size_t keep = supply_keep(supply);

    if (likely(supply->pool.idle <= keep))
        return;

    uint64_t id = context ? context->parked.id : 0;
    struct relaxation relaxation = visit_begin(supply->device);
    if (!context || context->parked.id == id)
        supply_trim(supply, keep);
    visit_end(supply->device, relaxation);
}
