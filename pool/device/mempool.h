/* The driver's memory pools, and above all the default one, whose place we take. */
#ifndef POOL_DEVICE_MEMPOOL_H
#define POOL_DEVICE_MEMPOOL_H

#include "pool/device/device.h"

void mempool_refresh(struct device *device);

/* Brings `device->mempool` up to date. Unlocks if it wasn't. */
static inline void mempool_learn(struct device *device)
{
    if (unlikely(device->mempool.version != load_acquire(&devices.mempool_version)))
        mempool_refresh(device);
}

/* The device whose memory a pool has, if we have seen the program get it; or NULL. No lock may be
 * held. */
struct device *mempool_device(CUmemoryPool pool);

void mempools_forget_all(void);

#endif
