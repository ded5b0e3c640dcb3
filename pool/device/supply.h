/* Getting chunks from the driver, and giving them back. */
#ifndef POOL_DEVICE_SUPPLY_H
#define POOL_DEVICE_SUPPLY_H

#include "pool/device/stream.h"

void supply_init(struct supply *supply, struct device *device, struct context *context);

/* The context's supply of pinned memory with these flags; NULL if there is no room for one. */
struct supply *supply_for_pinned(struct context *context, unsigned flags);

/* Its context has ended, and the driver has taken the chunks back. */
void supply_abandon(struct supply *supply);

/* Where a context's synchronous calls are served. */
static inline struct supply *supply_for_context(struct context *context)
{
    return context->device->range ? &context->device->async : &context->supply;
}

/* The rest are called on a visit, and unlock. */

/* Adds a chunk, and cuts a live piece for a request of `size` from it. `stream` is the caller's
 * own, and is needed if the chunks come from the driver's default pool. */
CUresult supply_grow(struct supply *supply, struct stream *stream, struct chunk_plan plan,
                     size_t size, struct piece **piece);

/* Gives back one idle chunk, and returns false if none could go. The rest is as for
 * run_of_idle_chunk. A context's chunk goes by cuMemFree, which waits for all of its users. One of
 * the default pool never waits, and may be pending on `stream`, if that is given: it must be the
 * caller's own. */
bool supply_release(struct supply *supply, struct stream *stream, size_t wanted, unsigned choice);

/* Passes what the default pool got back from us on to the rest of the machine. */
void supply_flush_default_pool(struct device *device);

/* What the default pool keeps of its own accord isn't charged. Called between charging for other
 * memory and asking for it, this has the pool give up what the limit no longer has room for. */
void supply_squeeze_default_pool(struct device *device);

/* Gives back idle on-demand chunks until no more than `keep` bytes of them are left. */
void supply_trim(struct supply *supply, size_t keep);

/* How many bytes of idle chunks the settings would have it keep. Doesn't unlock. */
size_t supply_keep(struct supply *supply);

/* Trims as the settings say, on a visit of its own, if there is anything to trim. */
void supply_tidy(struct supply *supply);

#endif
