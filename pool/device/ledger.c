#include "pool/device/ledger.h"

static inline void *label_of(const struct stream *stream)
{
    return stream ? stream->label : NULL;
}

static inline void strike_out(struct device *device, struct allocation *allocation,
                              struct stream *stream)
{
    devices.observer->free(device->ordinal, label_of(stream), &allocation->extent, allocation->tag);
    if (unlikely(allocation->extent.source != SOURCE_POOLED)) {
        device->charged -= allocation->extent.size;
        device->direct -= allocation->extent.size;
    }
    allocation->serial = 0;
    depot_put(&device->allocation_records, allocation);
}

void ledger_remove(struct device *device, struct allocation *allocation, struct stream *stream)
{
    map_remove(&device->allocations, allocation->extent.address);
    strike_out(device, allocation, stream);
}

struct allocation *ledger_add(struct device *device, const struct request *request,
                              enum memory_source source, struct stream *stream)
{
    struct map_entry *entry = map_claim(&device->allocations, request->address);

    if (unlikely(!entry))
        return NULL;

    /* The driver has reused the address, so the last one there is gone, though we are yet to hear.
     */
    if (unlikely(entry->value))
        strike_out(device, entry->value, NULL);

    struct allocation *allocation = entry->value = depot_get(&device->allocation_records);
    if (unlikely(!allocation)) {
        map_remove(&device->allocations, request->address);
        return NULL;
    }

    /* Field by field: for a whole record, compilers emit a string instruction that costs 10 ns. */
    allocation->extent = (struct extent){request->address, request->size, request->kind, source};
    allocation->piece = NULL;
    allocation->library = request->origin.library;
    allocation->serial = ++device->serial;
    allocation->is_leaving = false;
    allocation->stream = NULL;
    allocation->tag = devices.observer->allocate(device->ordinal, label_of(stream),
                                                 &allocation->extent, request->origin.site);
    if (unlikely(source != SOURCE_POOLED))
        device->direct += request->size;
    return allocation;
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
    strike_out(context->device, allocation, NULL);
    return true;
}

void ledger_drop_context(struct context *context)
{
    map_drop_if(&context->device->allocations, drop_if_in, context);
}
