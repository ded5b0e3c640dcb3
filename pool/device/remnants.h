/* Memory that has gone back to the driver, but may not have left the device: it was freed in stream
 * order, or into a pool of the driver's. It is no longer charged, since it must never cause a
 * refusal. Instead it is seen off before anything else would take the device past its limit. */
#ifndef POOL_DEVICE_REMNANTS_H
#define POOL_DEVICE_REMNANTS_H

#include "pool/device/stream.h"

/* The driver has taken `size` bytes back, on the caller's own `stream` or NULL. Comes before they
 * are uncharged. Unlocks. */
void remnants_add(struct device *device, struct stream *stream, size_t size);

/* Comes between a charge and the allocation that it is for. On a visit; unlocks. */
void remnants_make_room(struct device *device);

#endif
