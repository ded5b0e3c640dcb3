/* GPUPOOL_BACKING=vmm: one reserved range of addresses for a device, with memory mapped on demand.
 *
 * Each handle is released as soon as it is mapped, so its memory goes with the mapping, and a
 * mapping goes only whole. All of these are called with the device locked, and unlock. */
#ifndef POOL_DEVICE_RANGE_H
#define POOL_DEVICE_RANGE_H

#include "pool/device/device.h"

/* Makes the device's async pool the one that serves all of its calls, from a range. Says why if
 * the driver can't, and leaves it to chunks. The device is not yet known to any other thread, and
 * so is not locked. */
void range_start(struct device *device);

/* How much range_grow would map. Doesn't unlock. */
size_t range_need(struct device *device, const struct timeline *taker, size_t size);

/* Maps what a request of `size` lacks, or `least` bytes if that is more. Sets `*piece`, unless
 * another thread has taken a neighbour meanwhile. On a visit. */
CUresult range_grow(struct device *device, const struct timeline *taker, size_t size, size_t least,
                    struct piece **piece);

/* Unmaps about `bytes` of settled memory, from anywhere in the range. Returns how much went: none
 * during a capture. On a visit. */
size_t range_release(struct device *device, size_t bytes);

/* Opens all that is mapped, now and later, to the device `peer`. */
CUresult range_share(struct device *device, CUdevice peer);

/* The bytes in whole mappings that nothing can touch: what range_release could give back. */
size_t range_idle_bytes(const struct device *device);

#endif
