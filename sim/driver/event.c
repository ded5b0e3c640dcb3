#include "sim/driver/event.h"

#include "sim/driver/capture.h"
#include "sim/driver/context.h"
#include "sim/driver/entry.h"
#include "sim/driver/pool.h"
#include "sim/gpusim.h"

#include <time.h>
#include <unistd.h>

#define ALL_FLAGS (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)
#define IPC_MAGIC UINT64_C(0x6d69737570672e32)

struct event {
    struct object object;
    unsigned flags;
    bool recorded;
    bool shared; /* Another process may have it too. */
    struct marker marker;
    struct capture_point captured; /* All zero unless it was last recorded in a capture. */
    int64_t time;                  /* Of the call that recorded it, in nanoseconds. */
};

struct ticket {
    uint64_t magic;
    int64_t process;
};

static struct object_table events = {.object_size = sizeof(struct event)};
static unsigned flags_not_waited_for = ~0U, flags_always_done = ~0U;

void gpusim_drop_waits(unsigned flags)
{
    flags_not_waited_for = flags;
}

void gpusim_fake_queries(unsigned flags)
{
    flags_always_done = flags;
}

void events_end_context(const struct context *context)
{
    FOR_EACH_OBJECT (event, event, &events)
        if (event->object.context == context)
            object_destroy(&events, event);
}

static CUresult find(CUevent handle, struct event **event)
{
    *event = object_find(&events, handle);
    return *event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult create(CUevent *handle, unsigned flags)
{
    struct context *context;
    TRY(context_find(NULL, &context));
    TRY(require(handle && flags <= ALL_FLAGS));
    TRY(require(!(flags & CU_EVENT_INTERPROCESS) || flags & CU_EVENT_DISABLE_TIMING));
    struct event *event = object_create(&events, context);
    event->flags = flags;
    *handle = (CUevent)event;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUevent handle)
{
    struct event *event;
    TRY(find(handle, &event));
    object_destroy(&events, event);
    return CUDA_SUCCESS;
}

static void mark(struct event *event, struct timeline *timeline)
{
    event->recorded = true;
    event->marker = timeline_end(timeline);
    event->captured = (struct capture_point){0};
    if (!(event->flags & CU_EVENT_DISABLE_TIMING)) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        event->time = now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
    }
}

static CUresult check_same_context(const struct event *event, const struct context *context)
{
    return event->object.context->root == context->root ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* Graphs have no event nodes here, which is what the external flags ask for. */
static CUresult check_flags(unsigned flags, const struct stream *stream)
{
    if (flags == CU_EVENT_RECORD_EXTERNAL)
        return stream->capture ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_ILLEGAL_STATE;
    return require(flags == 0);
}

static CUresult record(CUevent handle, CUstream stream_handle, unsigned flags)
{
    struct event *event;
    struct stream *stream;
    TRY(find(handle, &event));
    TRY(stream_begin_work(stream_handle, &stream));
    TRY(check_flags(flags, stream));
    TRY(check_same_context(event, stream->object.context));
    mark(event, stream->timeline);
    if (stream->capture)
        event->captured = capture_mark(stream);
    else if (event->shared)
        marker_wait(event->marker);
    return CUDA_SUCCESS;
}

static CUresult wait_in_stream(CUstream stream_handle, CUevent handle, unsigned flags)
{
    struct event *event;
    struct stream *stream;
    TRY(find(handle, &event));
    TRY(stream_begin_work(stream_handle, &stream));
    TRY(check_flags(flags, stream));
    if (event->captured.capture_id)
        return capture_join(stream, event->captured);
    if (stream->capture && event->recorded)
        return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (event->flags != flags_not_waited_for)
        timeline_follow(stream->timeline, event->marker);
    return CUDA_SUCCESS;
}

static CUresult find_uncaptured(CUevent handle, struct event **event)
{
    TRY(find(handle, event));
    return (*event)->captured.capture_id ? capture_forbid_event((*event)->captured) : CUDA_SUCCESS;
}

static CUresult record_context(CUcontext context_handle, CUevent handle)
{
    struct event *event;
    struct context *context;
    TRY(context_find(context_handle, &context));
    TRY(find(handle, &event));
    TRY(check_same_context(event, context));
    TRY(capture_forbid_in_context(context));
    timeline_follow_context(context->all_work);
    mark(event, context->all_work);
    return CUDA_SUCCESS;
}

static CUresult wait_in_context(CUcontext context_handle, CUevent handle)
{
    struct event *event;
    struct context *context;
    TRY(context_find(context_handle, &context));
    TRY(find_uncaptured(handle, &event));
    TRY(capture_forbid_in_context(context));
    timeline_follow(context->gate, event->marker);
    return CUDA_SUCCESS;
}

static CUresult query(CUevent handle)
{
    struct event *event;
    TRY(find_uncaptured(handle, &event));
    TRY(capture_forbid_unsafe_call());
    struct context *root = event->object.context->root;
    bool is_done = event->flags == flags_always_done || marker_poll(event->marker);
    return is_done ? root->fault : CUDA_ERROR_NOT_READY;
}

static CUresult synchronize(CUevent handle)
{
    struct event *event;
    TRY(find_uncaptured(handle, &event));
    TRY(capture_forbid_unsafe_call());
    struct context *root = event->object.context->root;
    marker_wait(event->marker);
    pools_trim_to_thresholds();
    return root->fault;
}

static CUresult get_time(CUevent handle, int64_t *time)
{
    struct event *event;
    TRY(find_uncaptured(handle, &event));
    if (!event->recorded || event->flags & CU_EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    *time = event->time;
    return marker_poll(event->marker) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult get_elapsed(float *milliseconds, CUevent start, CUevent end)
{
    int64_t start_time;
    int64_t end_time;
    TRY(get_time(start, &start_time));
    TRY(get_time(end, &end_time));
    return ANSWER(milliseconds,
                  (float)(end_time - start_time) / (float)NANOSECONDS_PER_MILLISECOND);
}

/* Another process can't make this one's work run. So the work before a shared event runs when the
 * event is exported or recorded, and the other process always finds the event complete. */
static CUresult export(CUipcEventHandle *handle, CUevent event_handle)
{
    struct event *event;
    TRY(find_uncaptured(event_handle, &event));
    TRY(require(handle && event->flags & CU_EVENT_INTERPROCESS));
    struct ticket ticket = {IPC_MAGIC, getpid()};
    *handle = (CUipcEventHandle){0};
    memcpy(handle, &ticket, sizeof ticket);
    event->shared = true;
    marker_wait(event->marker);
    return CUDA_SUCCESS;
}

static CUresult import(CUevent *event_handle, const CUipcEventHandle *handle)
{
    struct ticket ticket;
    memcpy(&ticket, handle, sizeof ticket);
    TRY(require(ticket.magic == IPC_MAGIC));
    if (ticket.process == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(create(event_handle, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    ((struct event *)*event_handle)->shared = true;
    return CUDA_SUCCESS;
}

/* clang-format off */
EXPORT(cuEventCreate, , 2000, create(handle, flags), CUevent *handle, unsigned flags)
EXPORT_V2(cuEventDestroy, 2000, 4000, destroy(handle), CUevent handle)
EXPORT_PTSZ(cuEventRecord, , 2000, record(handle, stream, 0), CUevent handle, CUstream stream)
EXPORT_PTSZ(cuEventRecordWithFlags, , 11010, record(handle, stream, flags),
    CUevent handle, CUstream stream, unsigned flags)
EXPORT_PTSZ(cuStreamWaitEvent, , 3020, wait_in_stream(stream, handle, flags),
    CUstream stream, CUevent handle, unsigned flags)
EXPORT(cuCtxRecordEvent, , 12050, record_context(context, handle),
    CUcontext context, CUevent handle)
EXPORT(cuCtxWaitEvent, , 12050, wait_in_context(context, handle), CUcontext context, CUevent handle)
EXPORT(cuGreenCtxRecordEvent, , 12040, record_context((CUcontext)context, handle),
    CUgreenCtx context, CUevent handle)
EXPORT(cuGreenCtxWaitEvent, , 12040, wait_in_context((CUcontext)context, handle),
    CUgreenCtx context, CUevent handle)
EXPORT(cuEventQuery, , 2000, query(handle), CUevent handle)
EXPORT(cuEventSynchronize, , 2000, synchronize(handle), CUevent handle)
EXPORT_V2(cuEventElapsedTime, 2000, 12080, get_elapsed(milliseconds, start, end),
    float *milliseconds, CUevent start, CUevent end)
EXPORT(cuIpcGetEventHandle, , 4010, export(handle, event), CUipcEventHandle *handle, CUevent event)
EXPORT(cuIpcOpenEventHandle, , 4010, import(event, &handle),
    CUevent *event, CUipcEventHandle handle)
