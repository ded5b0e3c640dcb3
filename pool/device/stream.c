#include "pool/device/stream.h"

#include <pthread.h>
#include <sched.h>

#include "pool/device/blocking.h"
#include "pool/device/capture.h"

/* A wait comes to nothing if another thread has just replaced the fence, or if the driver fails. */
#define MOST_WAITS 8

static __thread uintptr_t thread_key;
static pthread_key_t thread_exit;

/* Each free on a per-thread stream has its fence already, so this needs no driver. */
static void retire_streams_of_thread(void *key)
{
    for_each_device (device) {
        lock_acquire(&device->lock);
        list_for_each (struct context, context, &device->context_list, link) {
            struct stream *stream = map_get(&context->default_streams, (uintptr_t)key);

            if (stream) {
                blocking_depart(context->facts.handle);
                stream->pins++;
                stream_retire(stream);
                stream_unpin(stream);
            }
        }
        lock_release(&device->lock);
    }
    blocking_remove_thread((uintptr_t)key);
    thread_key = 0;
}

static void watch_thread_exits(void)
{
    pthread_key_create(&thread_exit, retire_streams_of_thread);
}

uintptr_t stream_key_of_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static uintptr_t last_key = (uintptr_t)CU_STREAM_PER_THREAD;

    if (unlikely(!thread_key)) {
        CUcontext context = NULL;

        thread_key = __atomic_add_fetch(&last_key, 1, __ATOMIC_RELAXED);
        (void)context_current(&context);
        blocking_add_thread(thread_key, context);
        pthread_once(&once, watch_thread_exits);
        pthread_setspecific(thread_exit, (void *)thread_key);
    }
    return thread_key;
}

static bool ask_if_blocking(const struct stream_name *name)
{
    unsigned flags = 0;

    if (!name->context && DRIVER(cuStreamGetFlags))
        (void)INSIST(DRIVER(cuStreamGetFlags)(name->handle, &flags));
    return !name->context && !(flags & CU_STREAM_NON_BLOCKING);
}

/* Drivers 12.6 to 12.9 refuse the first version for a green stream. */
CUresult stream_ask_context(CUstream handle, CUcontext *context)
{
    CUgreenCtx green = NULL;

    if (!DRIVER(cuStreamGetCtx_v2) || !DRIVER(cuCtxFromGreenCtx))
        return ASK(DRIVER(cuStreamGetCtx)(handle, context));
    TRY(ASK(DRIVER(cuStreamGetCtx_v2)(handle, context, &green)));
    return green ? ASK(DRIVER(cuCtxFromGreenCtx)(context, green)) : CUDA_SUCCESS;
}

static struct map *map_for(struct context *context, CUstream handle)
{
    return stream_is_default(handle) ? &context->default_streams : &context->device->streams;
}

static struct pool *home_in(struct context *context)
{
    if (context->is_guest || context->facts.green)
        return NULL;
    return context->device->has_arenas ? &context->supply.pool : &context->device->async.pool;
}

static struct stream *new_stream(struct context *context, const struct stream_name *name)
{
    struct device *device = context->device;
    struct stream *stream = depot_get(&device->stream_records);

    if (!stream)
        return NULL;
    if (!map_put(map_for(context, name->handle), name->key, stream)) {
        depot_put(&device->stream_records, stream);
        return NULL;
    }

    *stream = (struct stream){.context = context, .handle = name->handle, .key = name->key};
    stream->label = devices.observer->open_stream(device->ordinal, name->handle);
    timeline_init(&stream->timeline, home_in(context), device_new_ticket(device));
    list_append(&context->streams, &stream->link);
    return stream;
}

static void bury_those_gone(struct stream *newest);

SLOW_PATH CUresult stream_introduce(const struct stream_name *name, struct device *host,
                                    struct stream **stream)
{
    CUcontext handle = name->context;
    struct context *context;

    if (!handle)
        TRY(stream_ask_context(name->handle, &handle));
    bool is_blocking = ask_if_blocking(name);
    TRY(context_introduce(handle, host, &context));

    struct device *device = context->device;
    *stream = stream_find(device, name) ?: new_stream(context, name);
    if (!*stream) {
        lock_release(&device->lock);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*stream)->is_blocking = is_blocking;

    /* A thread's exit calls no driver, so the next thread to arrive clears up after it. */
    if (name->handle == CU_STREAM_PER_THREAD) {
        struct relaxation relaxation = visit_begin(device);

        if ((*stream)->timeline.id)
            bury_those_gone(*stream);
        visit_end(device, relaxation);
    }
    return CUDA_SUCCESS;
}

CUresult stream_lock_in(struct device *host, const struct stream_name *name, struct stream **stream)
{
    lock_acquire(&host->lock);
    *stream = stream_find(host, name);
    if (*stream)
        return CUDA_SUCCESS;
    lock_release(&host->lock);
    return stream_introduce(name, host, stream);
}

struct fence *stream_open_fence(struct stream *stream)
{
    fence_drop(stream->fence);
    stream->fence = fence_open(stream->context, stream->owed);
    return stream->fence;
}

SLOW_PATH void stream_await_recording(struct stream *stream)
{
    while (stream->fence && load_acquire(&stream->fence->state) == FENCE_RECORDING)
        UNLOCKED(stream->context->device, sched_yield());
}

static bool is_settled(const struct stream *stream)
{
    return stream->owed <= stream->timeline.settled;
}

static void delete_if_over(struct stream *stream)
{
    if (stream->handle || stream->pins || !is_settled(stream))
        return;
    fence_drop(stream->fence);
    timeline_finish(&stream->timeline);
    list_remove(&stream->link);
    depot_put(&stream->context->device->stream_records, stream);
}

void stream_settle(struct stream *stream, uint64_t ticket)
{
    timeline_settle(&stream->timeline, ticket);
    delete_if_over(stream);
}

void stream_unpin(struct stream *stream)
{
    stream->pins--;
    delete_if_over(stream);
}

void stream_retire(struct stream *stream)
{
    struct context *context = stream->context;

    if (!stream->handle)
        return;
    map_remove(map_for(context, stream->handle), stream->key);
    devices.observer->close_stream(context->device->ordinal, stream->label);
    timeline_retire(&stream->timeline);
    stream->handle = NULL;
}

bool stream_reach(struct stream *stream, struct fence *fence, enum patience patience)
{
    stream->pins++;
    uint64_t ticket = fence_reach(stream->context->device, fence, patience);
    timeline_settle(&stream->timeline, ticket);
    stream_unpin(stream);
    return ticket != 0;
}

static bool is_fenced(const struct stream *stream)
{
    return stream->fence && stream->fence->ticket >= stream->owed &&
           load_acquire(&stream->fence->state) != FENCE_FAILED;
}

static bool can_be_named(const struct stream *stream)
{
    return stream->handle && stream->handle != CU_STREAM_PER_THREAD && !devices.is_unwatched &&
           !capture_involves(&stream->context->facts);
}

/* Such a fence also covers work queued since the frees, which may be waiting for any other stream.
 * So it is never given to a piece, where a stream could be made to wait for it. */
static void fence_late(struct stream *stream)
{
    struct context *context = stream->context;
    CUstream handle = stream->handle;
    struct fence *fence = stream_open_fence(stream);

    stream->callers++;
    if (fence)
        UNLOCKED(context->device, fence_record(fence, context->facts.handle, handle));
    stream->callers--;
}

void stream_prepare_question(const struct stream_name *name)
{
    if (name->context || !load_relaxed(&devices.blocking_streams) || capture_takes_in(name->handle))
        return;

    struct stream *stream = device_search(stream_find_resident, name);
    if (!stream)
        return;
    if (stream->is_blocking && !is_settled(stream) && !is_fenced(stream))
        fence_late(stream);
    if (stream->is_blocking)
        stream_await_recording(stream);
    lock_release(&device_hint->lock);
}

static void ask_stream(struct stream *stream, CUresult (*function)(CUstream))
{
    struct context *context = stream->context;
    CUstream handle = stream->handle;
    uint64_t ticket = context->device->ticket;

    stream->callers++;
    if (UNLOCKED(context->device, IN_CONTEXT(context->facts.handle, function(handle))) ==
        CUDA_SUCCESS)
        timeline_settle(&stream->timeline, ticket);
    stream->callers--;
}

/* For a pinned stream whose newest frees have no fence. An event on the legacy stream would be a
 * barrier that the program never asked for; a wait on a created one would hold up its destruction.
 */
static void catch_up_unfenced(struct stream *stream, enum patience patience)
{
    if (!can_be_named(stream))
        context_catch_up(stream->context, patience);
    else if (patience == ONLY_ASK && !stream->is_blocking)
        ask_stream(stream, DRIVER(cuStreamQuery));
    else if (stream->handle == CU_STREAM_LEGACY)
        ask_stream(stream, DRIVER(cuStreamSynchronize));
    else
        fence_late(stream);
}

static struct fence *oldest_fence(const struct stream *stream)
{
    list_for_each (struct piece, piece, &stream->timeline.pending, queue)
        if (fence_is_recorded(piece->fence))
            return piece->fence;
    return NULL;
}

static void catch_up(struct stream *stream, enum patience patience)
{
    if (!is_fenced(stream))
        catch_up_unfenced(stream, patience);
    if (!stream->fence || stream->fence->ticket <= stream->timeline.settled ||
        stream_reach(stream, stream->fence, patience))
        return;

    struct fence *fence;
    while ((fence = oldest_fence(stream)) && fence != stream->fence)
        if (!stream_reach(stream, fence, ONLY_ASK))
            break;
}

/* Calls `visit`, which may unlock, on each stream of the context until it returns false. */
static void walk(struct context *context, bool (*visit)(struct stream *, const void *),
                 const void *argument)
{
    bool goes_on = true;

    for (struct link *link = context->streams.next; goes_on && link != &context->streams;) {
        struct stream *stream = container_of(link, struct stream, link);

        stream->pins++;
        goes_on = visit(stream, argument);
        link = link->next;
        stream_unpin(stream);
    }
}

struct round {
    const struct stream *except;
    enum patience patience;
};

static bool catch_up_if_pending(struct stream *stream, const void *argument)
{
    const struct round *round = argument;

    if (stream != round->except && !list_is_empty(&stream->timeline.pending))
        catch_up(stream, round->patience);
    return true;
}

void streams_catch_up(struct device *device, const struct stream *except, enum patience patience)
{
    list_for_each (struct context, context, &device->context_list, link)
        walk(context, catch_up_if_pending, &(struct round){except, patience});
}

static bool wait_if_remnant(struct stream *stream, const void *unused)
{
    uint64_t ticket = stream->last_remnant;

    (void)unused;
    for (int tries = 0; tries < MOST_WAITS && ticket > stream->timeline.settled; tries++) {
        stream_await_recording(stream);
        catch_up(stream, WAIT_FOR_IT);
    }
    return true;
}

void streams_wait_for_remnants(struct device *device)
{
    list_for_each (struct context, context, &device->context_list, link)
        walk(context, wait_if_remnant, NULL);
}

/* Stops at the first that is still at work, so that a destruction takes few queries. */
static bool bury_if_gone(struct stream *stream, const void *newest)
{
    return stream->handle || stream == newest || !is_fenced(stream) ||
           stream_reach(stream, stream->fence, ONLY_ASK);
}

static void bury_those_gone(struct stream *newest)
{
    walk(newest->context, bury_if_gone, newest);
}

void stream_see_off(struct stream *stream)
{
    struct device *device = stream->context->device;
    uint64_t id = stream->timeline.id;
    struct relaxation relaxation = visit_begin(device);

    if (stream->timeline.id == id) {
        stream->pins++;
        if (!is_settled(stream) && !is_fenced(stream) && can_be_named(stream))
            fence_late(stream);
        stream_retire(stream);
        while (stream->callers)
            UNLOCKED(device, sched_yield());
        bury_those_gone(stream);
        stream_unpin(stream);
    }
    visit_end(device, relaxation);
}
