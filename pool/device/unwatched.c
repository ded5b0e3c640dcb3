/* For an owner that doesn't see the program's calls: what hooks would have told the pools is asked
 * of the driver, whose identifiers, unlike its handles, are never reused. */
#include "pool/device/identity.h"
#include "pool/device/lifetime.h"
#include "pool/device/stream.h"

void devices_start_unwatched(void)
{
    devices.is_unwatched = true;
}

/* Records are in the order of their making, and so of their timelines' ids. */
static bool next_context(struct device *device, uint64_t *after, struct context_facts *facts)
{
    bool is_found = false;

    lock_acquire(&device->lock);
    list_for_each (struct context, context, &device->context_list, link) {
        is_found = context->parked.id > *after;
        if (is_found) {
            *after = context->parked.id;
            *facts = context->facts;
            break;
        }
    }
    lock_release(&device->lock);
    return is_found;
}

/* The handle `live` is known to be good, so asking it for its id is the shortest way. */
static CUresult is_still_alive(const struct context_facts *facts, CUcontext live, bool *is_alive)
{
    unsigned long long id;

    if (facts->handle != live)
        return devices_context_is_alive(facts->id, is_alive);
    TRY(identity_ask(live, &id));
    *is_alive = id == facts->id;
    return CUDA_SUCCESS;
}

static CUresult notice_lost_contexts(struct device *device, CUcontext live)
{
    struct context_facts facts;
    bool is_alive;

    for (uint64_t after = 0; next_context(device, &after, &facts);) {
        TRY(is_still_alive(&facts, live, &is_alive));
        if (!is_alive)
            lifetime_note_loss(&facts);
    }
    return CUDA_SUCCESS;
}

/* Each free has its fence, so the record of a stream that has gone needs nothing more from it. */
static CUresult notice_lost_stream(struct device *device, CUstream handle, uint64_t id)
{
    struct stream_name name;
    struct stream *stream;

    TRY(stream_name_of(handle, &name));
    TRY(stream_lock_in(device, &name, &stream));
    while (stream->driver_id && stream->driver_id != id) {
        stream->pins++;
        stream_retire(stream);
        stream_unpin(stream);
        lock_release(&device->lock);
        TRY(stream_lock_in(device, &name, &stream));
    }
    stream->driver_id = id;
    lock_release(&device->lock);
    return CUDA_SUCCESS;
}

/* Another device may have a stale record under the same handle. So this one is given a true record,
 * and is searched first. */
static CUresult prefer(struct device *device, CUcontext handle)
{
    struct context *context;

    TRY(context_lock_in(device, handle, &context));
    lock_release(&device->lock);
    device_hint = device;
    return CUDA_SUCCESS;
}

CUresult devices_notice_changes(CUdevice ordinal, CUcontext context, CUstream stream,
                                uint64_t stream_id)
{
    struct device *device;

    if (!devices.is_unwatched)
        return CUDA_SUCCESS;
    TRY(device_get(ordinal, &device));
    TRY(notice_lost_contexts(device, context));
    if (stream_id)
        TRY(notice_lost_stream(device, stream, stream_id));
    return prefer(device, context);
}
