#include "pool/device/ledger.h"

#include <string.h>

#include "pool/device/ipc.h"

#define LIBRARIES_COUNTED 64

static inline void *label_of(const struct stream *stream)
{
    return stream ? stream->label : NULL;
}

static inline struct map *map_for(struct device *device, const struct extent *extent)
{
    enum memory_kind kind = extent->kind;
    bool is_handle = unlikely(extent->source != SOURCE_POOLED) &&
                     (kind == MEMORY_GRAPH || kind == MEMORY_ARRAY || kind == MEMORY_VIRTUAL);

    return is_handle ? &device->handles : &device->allocations;
}

static inline bool is_charged_alone(const struct extent *extent)
{
    return unlikely(extent->source != SOURCE_POOLED) && extent->kind != MEMORY_GRAPH;
}

/* `change` wraps round for a free. */
static inline void count(struct device *device, const struct extent *extent, size_t change)
{
    if (extent->kind == MEMORY_ASYNC) {
        device->async_use.live += change;
        device->async_use.pooled += extent->source == SOURCE_POOLED ? change : 0;
        device->async_use.high = size_max(device->async_use.high, device->async_use.live);
    }
    if (is_charged_alone(extent))
        device->direct += change;
    if (unlikely(extent->kind == MEMORY_GRAPH))
        device->in_graphs += change;
}

void ledger_strike_out(struct device *device, struct allocation *allocation, struct stream *stream)
{
    const struct extent *extent = &allocation->extent;

    devices.observer->free(device->ordinal, label_of(stream), extent, allocation->tag);
    count(device, extent, -extent->size);
    if (is_charged_alone(extent))
        device->charged -= extent->size;
    if (unlikely(allocation->export))
        export_revoke(allocation->export);
    allocation->serial = 0;
    depot_put(&device->allocation_records, allocation);
}

void ledger_remove(struct device *device, struct allocation *allocation, struct stream *stream)
{
    map_remove(map_for(device, &allocation->extent), allocation->extent.address);
    ledger_strike_out(device, allocation, stream);
}

/* The driver has reused an address, so the last allocation there is gone, though we are yet to
 * hear. Only virtual memory can outlive its handle. */
SLOW_PATH static void evict(struct device *device, struct allocation *allocation)
{
    allocation->holds = 0;
    if (allocation->extent.kind != MEMORY_VIRTUAL || !allocation->mappings)
        ledger_strike_out(device, allocation, NULL);
}

struct allocation *ledger_add(struct device *device, const struct request *request,
                              enum memory_source source, struct stream *stream)
{
    const struct extent extent = {request->address, request->size, request->kind, source};
    struct map *map = map_for(device, &extent);
    struct map_entry *entry = map_claim(map, request->address);

    if (unlikely(!entry))
        return NULL;
    if (unlikely(entry->value))
        evict(device, entry->value);

    struct allocation *allocation = entry->value = depot_get(&device->allocation_records);
    if (unlikely(!allocation)) {
        map_remove(map, request->address);
        return NULL;
    }

    /* Field by field: for a whole record, compilers emit a string instruction that costs 10 ns. */
    allocation->extent = extent;
    allocation->piece = NULL;
    allocation->context = NULL;
    allocation->library = request->origin.library;
    allocation->is_leaving = false;
    allocation->export = NULL;
    allocation->holds = 1;
    allocation->mappings = 0;
    allocation->stream = NULL;
    allocation->serial = device->serial + 1;
    store_relaxed(&device->serial, allocation->serial);
    count(device, &extent, extent.size);
    allocation->tag = devices.observer->allocate(device->ordinal, label_of(stream),
                                                 &allocation->extent, request->origin.site);
    return allocation;
}

void *ledger_find_handle(struct device *device, const void *key)
{
    const struct handle_key *handle = key;
    struct allocation *allocation = map_get(&device->handles, handle->address);

    return allocation && allocation->extent.kind == handle->kind && !allocation->is_leaving
               ? allocation
               : NULL;
}

/* The last holder stands for all that there is no room for. */
static void add_up(const struct map *map, bool are_held, struct holder *holders)
{
    for (size_t i = 0; i < map->capacity; i++) {
        const struct allocation *allocation = map->entries[i].value;
        struct holder *holder = holders;

        if (!allocation || allocation->extent.kind == MEMORY_GRAPH ||
            (allocation->holds > 0) != are_held)
            continue;
        while (holder->library && strcmp(holder->library, allocation->library) != 0 &&
               holder < holders + LIBRARIES_COUNTED - 1)
            holder++;
        holder->library = holder < holders + LIBRARIES_COUNTED - 1 ? allocation->library : "others";
        holder->bytes += allocation->extent.size;
        holder->blocks++;
    }
}

void ledger_survey(const struct device *device, struct shortage *shortage)
{
    struct holder holders[LIBRARIES_COUNTED] = {{0}};

    add_up(&device->allocations, true, holders);
    add_up(&device->handles, true, holders);
    add_up(&device->mapped, false, holders);
    for (size_t i = 0; i < LIBRARIES_COUNTED; i++)
        shortage->live += holders[i].bytes;

    for (size_t rank = 0; rank < SHORTAGE_HOLDERS; rank++) {
        struct holder *top = holders;

        for (struct holder *holder = holders; holder < holders + LIBRARIES_COUNTED; holder++)
            top = holder->bytes > top->bytes ? holder : top;
        shortage->holders[rank] = *top;
        *top = (struct holder){0};
    }
}

static bool drop_if_in(void *value, void *argument)
{
    struct allocation *allocation = value;
    struct context *context = argument;

    if (allocation->context != context)
        return false;
    if (allocation->extent.kind == MEMORY_ASYNC)
        warn_once("a context ended, and took live cudaMallocAsync blocks with it. They would have "
                  "outlived it without GPUPOOL_FRACTION, GPUPOOL_INITIAL and GPUPOOL_REALLOCATE");
    if (allocation->piece && context->device->range)
        pool_put(allocation->piece);
    ledger_strike_out(context->device, allocation, NULL);
    return true;
}

void ledger_drop_context(struct context *context)
{
    map_drop_if(&context->device->allocations, drop_if_in, context);
    map_drop_if(&context->device->handles, drop_if_in, context);
}
