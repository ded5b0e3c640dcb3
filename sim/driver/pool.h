/* Stream-ordered memory pools.
 *
 * A pool never fragments, as if it remapped pages at will: it reserves what its blocks add up to,
 * in pages. Bytes whose free is still queued serve the same stream at once, and another stream
 * only when the device is full, at the price of waiting for that free. */
#ifndef GPUSIM_POOL_H
#define GPUSIM_POOL_H

#include "sim/driver/work.h"

/* Accounts for the free of a pool's block, which takes effect at `when`. */
void pool_note_free(struct allocation *allocation, struct marker when);

/* NULL for an allocation of any other kind. */
CUmemoryPool pool_of(const struct allocation *allocation);

/* What every synchronisation does. */
void pools_trim_to_thresholds(void);

/* Gives the device all that its pools are not using. */
void pools_reclaim(CUdevice device);

#endif
