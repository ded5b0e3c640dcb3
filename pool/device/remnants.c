#include "pool/device/remnants.h"

#include "pool/device/supply.h"

void remnants_add(struct device *device, struct stream *stream, size_t size, bool is_ours)
{
    if (device->limit == LIMIT_NONE && !(stream && is_ours))
        return;
    if (stream && stream->handle) {
        CUcontext context = stream->context->facts.handle;
        CUstream handle = stream->handle;

        stream->last_remnant = stream->owed = device_new_ticket(device);
        struct fence *fence = stream_open_fence(stream);
        if (fence)
            UNLOCKED(device, fence_record(fence, context, handle));
    }
    device->remnants.added += size;
}

void remnants_see_off(struct device *device)
{
    uint64_t added = device->remnants.added;

    if (!remnants_bytes(device))
        return;
    streams_wait_for_remnants(device);
    supply_flush_default_pool(device);
    if (added > device->remnants.gone) {
        device->released += added - device->remnants.gone;
        device->remnants.gone = added;
    }
}

void remnants_make_room(struct device *device)
{
    if (remnants_bytes(device) > device_headroom(device))
        remnants_see_off(device);
}
