/* Memory that has gone back to the driver, but may not have left the device: it was freed in stream
 * order, or into a pool of the driver's. It is no longer charged, since it must never cause a
 * refusal. Instead it is seen off before anything else would take the device past its limit, and
 * before a refusal. */
#ifndef POOL_DEVICE_REMNANTS_H
#define POOL_DEVICE_REMNANTS_H

#include "pool/device/stream.h"

/* The driver has taken `size` bytes back, on the caller's own `stream` or NULL. Comes before they
 * are uncharged. Without a limit, only what `is_ours` (a chunk, or a request that the pool would
 * serve but for its size) is followed. Unlocks. */
void remnants_add(struct device *device, struct stream *stream, size_t size, bool is_ours);

static inline uint64_t remnants_bytes(const struct device *device)
{
    return device->remnants.added - device->remnants.gone;
}

/* Waits for them to leave the device, and counts them as released. On a visit; unlocks. */
void remnants_see_off(struct device *device);

/* Comes between a charge and the allocation that it is for. On a visit; unlocks. */
void remnants_make_room(struct device *device);

#endif
