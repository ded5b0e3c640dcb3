/* Records of streams, and finding out how far a stream has got.
 *
 * A record lasts from a stream's first allocation or free until it is destroyed and its work is
 * over. A handle that the driver reuses gets a new record, so none is ever asked who it is. */
#ifndef POOL_DEVICE_STREAM_H
#define POOL_DEVICE_STREAM_H

#include "pool/device/context.h"

/* What a handle means to the calling thread at this moment. */
struct stream_name {
    CUstream handle;
    CUcontext context; /* of a default stream; NULL for a created one */
    uintptr_t key;     /* among the device's created streams, or the context's default ones */
};

static inline bool stream_is_default(CUstream handle)
{
    return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

/* Tells this thread's per-thread stream from all others. No lock may be held. */
uintptr_t stream_key_of_thread(void);

/* No lock may be held. */
FAST_PATH CUresult stream_name_of(CUstream handle, struct stream_name *name)
{
    *name = (struct stream_name){.handle = handle, .key = (uintptr_t)handle};
    if (handle == CU_STREAM_PER_THREAD)
        name->key = stream_key_of_thread();
    else if (handle != CU_STREAM_LEGACY)
        return CUDA_SUCCESS;
    return context_current(&name->context);
}

/* Of a created stream. No lock may be held. */
CUresult stream_ask_context(CUstream handle, CUcontext *context);

FAST_PATH struct stream *stream_find(struct device *device, const struct stream_name *name)
{
    if (name->context) {
        struct context *context = context_find(device, name->context);

        return context ? map_get(&context->default_streams, name->key) : NULL;
    }

    /* A record that has been retired has no handle. */
    struct stream *stream = device->last_stream;
    if (!stream || stream->handle != name->handle)
        stream = device->last_stream = map_get(&device->streams, name->key);
    return stream && likely(!stream->context->is_ending) ? stream : NULL;
}

/* As context_introduce. */
CUresult stream_introduce(const struct stream_name *name, struct device *host,
                          struct stream **stream);

FAST_PATH void *stream_find_resident(struct device *device, const void *name)
{
    struct stream *stream = stream_find(device, name);

    return stream && likely(!stream->context->is_guest) ? stream : NULL;
}

/* As context_lock. */
FAST_PATH CUresult stream_lock(const struct stream_name *name, struct stream **stream)
{
    *stream = device_search(stream_find_resident, name);
    return likely(*stream) ? CUDA_SUCCESS : stream_introduce(name, NULL, stream);
}

/* As context_lock_in. */
CUresult stream_lock_in(struct device *host, const struct stream_name *name,
                        struct stream **stream);

static inline struct stream *stream_of(struct timeline *timeline)
{
    return container_of(timeline, struct stream, timeline);
}

/* Opens a fence for everything that the stream owes. Returns it for recording, or NULL. */
struct fence *stream_open_fence(struct stream *stream);

/* Returns once no other thread is still to record the stream's newest fence. Unlocks. */
void stream_await_recording(struct stream *stream);

/* Another thread can't name a per-thread stream, to ask about it later, nor anyone an unwatched
 * one. And a free on the legacy stream may be all that stands between two blocking streams' uses of
 * a block. */
FAST_PATH bool stream_fences_every_free(const struct stream *stream)
{
    return stream->handle == CU_STREAM_PER_THREAD || devices.is_unwatched ||
           (stream->handle == CU_STREAM_LEGACY && load_relaxed(&devices.blocking_streams) >= 2);
}

/* Notes that memory of `pool` must wait for the work now on the stream, which is the caller's own.
 * Returns the fence to record, or NULL if none is needed. */
FAST_PATH struct fence *stream_owe(struct stream *stream, const struct pool *pool)
{
    stream->owed = device_new_ticket(stream->context->device);
    if (timeline_is_alone(&stream->timeline, pool) && !stream_fences_every_free(stream))
        return NULL;
    return stream_open_fence(stream);
}

/* The program is about to ask whether its stream has finished. The driver's free on a blocking
 * stream would have come after the legacy stream's work, but ours may have queued nothing: this
 * makes up for it. No lock may be held. */
void stream_prepare_question(const struct stream_name *name);

/* The stream's work from before `ticket` is over. This may delete a record that isn't pinned. */
void stream_settle(struct stream *stream, uint64_t ticket);

void stream_unpin(struct stream *stream);

/* The handle no longer means this stream, whose record must be pinned. */
void stream_retire(struct stream *stream);

/* Settles the stream up to `fence`, if that has passed. On a visit; unlocks. */
bool stream_reach(struct stream *stream, struct fence *fence, enum patience patience);

/* Settles as much as is over on each stream of the device but `except`. On a visit; unlocks. */
void streams_catch_up(struct device *device, const struct stream *except, enum patience patience);

/* Waits for the frees that remnants_add was told of. On a visit; unlocks. */
void streams_wait_for_remnants(struct device *device);

/* The stream is about to be destroyed: makes sure that its end can still be seen. Unlocks. */
void stream_see_off(struct stream *stream);

#endif
