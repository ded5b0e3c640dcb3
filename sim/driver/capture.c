/* A capture appends work to its graph in the order of the calls, which respects every dependency.
 * Vector clocks tell whether each stream that joined has been joined back. */
#include "sim/driver/capture.h"

#include "sim/driver/context.h"
#include "sim/driver/entry.h"
#include "sim/driver/graph.h"
#include "sim/driver/thread.h"

#define MAX_MEMBERS 64
#define ORIGIN 0

/* How many operations of each member come before some point. */
struct clock {
    unsigned seen[MAX_MEMBERS];
};

struct member {
    struct stream *stream; /* NULL once destroyed. */
    struct clock clock;
};

struct capture {
    struct object object;
    uint64_t id;
    uint64_t thread;
    CUstreamCaptureMode mode;
    bool invalidated;
    CUgraph graph;
    bool owns_graph;
    struct member members[MAX_MEMBERS];
    unsigned member_count;
    struct clock *points;
    size_t point_count;
};

static struct object_table captures = {.object_size = sizeof(struct capture)};

CUresult capture_check(const struct capture *capture)
{
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult capture_invalidate(struct capture *capture, CUresult error)
{
    capture->invalidated = true;
    return error;
}

static struct clock *clock_of(const struct stream *stream)
{
    return &stream->capture->members[stream->capture_member].clock;
}

void capture_append(struct stream *stream, const struct work *work)
{
    clock_of(stream)->seen[stream->capture_member]++;
    graph_append(stream->capture->graph, work);
}

struct capture_point capture_mark(struct stream *stream)
{
    struct capture *capture = stream->capture;
    struct clock *points = reallocarray(capture->points, capture->point_count + 1, sizeof *points);
    insist(points != NULL, "memory");
    points[capture->point_count] = *clock_of(stream);
    capture->points = points;
    return (struct capture_point){capture->id, capture->point_count++};
}

static struct capture *find_by_id(uint64_t id)
{
    FOR_EACH_OBJECT (capture, capture, &captures)
        if (capture->id == id)
            return capture;
    return NULL;
}

static void enrol(struct capture *capture, struct stream *stream)
{
    insist(capture->member_count < MAX_MEMBERS, "room for another stream in a capture");
    stream->capture = capture;
    stream->capture_member = capture->member_count++;
    capture->members[stream->capture_member].stream = stream;
}

CUresult capture_join(struct stream *stream, struct capture_point point)
{
    struct capture *capture = find_by_id(point.capture_id);
    TRY(require(capture != NULL));
    TRY(capture_check(capture));
    if (stream_is_legacy(stream))
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture)
        enrol(capture, stream);
    if (stream->capture != capture) {
        capture->invalidated = true;
        return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    unsigned *seen = clock_of(stream)->seen;
    for (unsigned i = 0; i < capture->member_count; i++)
        if (seen[i] < capture->points[point.index].seen[i])
            seen[i] = capture->points[point.index].seen[i];
    return CUDA_SUCCESS;
}

static void dissolve(struct capture *capture)
{
    for (unsigned i = 0; i < capture->member_count; i++)
        if (capture->members[i].stream)
            capture->members[i].stream->capture = NULL;
    if (capture->owns_graph)
        graph_destroy(capture->graph);
    free(capture->points);
    object_destroy(&captures, capture);
}

void capture_lose_stream(struct stream *stream)
{
    if (stream->capture_member == ORIGIN)
        dissolve(stream->capture);
    else
        stream->capture->members[stream->capture_member].stream = NULL;
}

CUresult capture_forbid_unsafe_call(void)
{
    CUresult result = CUDA_SUCCESS;
    CUstreamCaptureMode mode = this_thread.capture_mode;
    FOR_EACH_OBJECT (capture, capture, &captures) {
        bool forbids = capture->thread == this_thread.id
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                 mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids)
            result = capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

static bool involves(const struct capture *capture, const struct context *context,
                     bool blocking_only)
{
    for (unsigned i = 0; i < capture->member_count; i++) {
        const struct stream *stream = capture->members[i].stream;
        if (stream && context_is_within(stream->object.context, context) &&
            !(blocking_only && stream->flags & CU_STREAM_NON_BLOCKING))
            return true;
    }
    return false;
}

static CUresult forbid(const struct context *context, bool blocking_only, CUresult error)
{
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_OBJECT (capture, capture, &captures)
        if (involves(capture, context, blocking_only))
            result = capture_invalidate(capture, error);
    return result;
}

CUresult capture_forbid_in_context(const struct context *context)
{
    return forbid(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_forbid_legacy_stream(const struct context *context)
{
    return forbid(context, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

CUresult capture_forbid_event(struct capture_point point)
{
    struct capture *capture = find_by_id(point.capture_id);
    return capture ? capture_invalidate(capture, CUDA_ERROR_CAPTURED_EVENT)
                   : CUDA_ERROR_INVALID_VALUE;
}

/* With no `graph`, the capture makes its own. */
static CUresult begin(CUstream handle, CUstreamCaptureMode mode, CUgraph graph)
{
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    TRY(require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED));
    if (stream_is_legacy(stream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    struct capture *capture = object_create(&captures, NULL);
    capture->id = new_id();
    capture->thread = this_thread.id;
    capture->mode = mode;
    capture->owns_graph = !graph;
    capture->graph = graph ? graph : graph_new();
    enrol(capture, stream);
    return CUDA_SUCCESS;
}

/* New work follows all that the graph has, so it follows the `dependencies` too. */
static CUresult begin_in_graph(CUstream handle, CUgraph graph, const CUgraphNode *dependencies,
                               const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    TRY(require(graph_exists(graph) && (dependencies || (count == 0 && !edges))));
    return begin(handle, mode, graph);
}

static CUresult verdict(const struct capture *capture)
{
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread.id)
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    TRY(capture_check(capture));
    for (unsigned i = 0; i < capture->member_count; i++)
        if (capture->members[ORIGIN].clock.seen[i] != capture->members[i].clock.seen[i])
            return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    return CUDA_SUCCESS;
}

static CUresult end(CUstream handle, CUgraph *graph)
{
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    struct capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture_member != ORIGIN)
        return capture_invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);

    CUresult result = verdict(capture);
    if (graph)
        *graph = result == CUDA_SUCCESS ? capture->graph : NULL;
    if (graph && *graph)
        capture->owns_graph = false;
    dissolve(capture);
    return result;
}

static CUresult get_info(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph)
{
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    if (stream_is_legacy(stream))
        FOR_EACH_OBJECT (capture, other, &captures)
            if (involves(other, stream->object.context, true))
                return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;

    const struct capture *capture = stream->capture;
    if (!capture)
        return ANSWER(status, CU_STREAM_CAPTURE_STATUS_NONE);
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph;
    return ANSWER(status, capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                               : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

/* Graphs keep an order and no edges, so there are no dependencies to list. */
static CUresult get_full_info(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                              CUgraph *graph, const CUgraphNode **nodes,
                              const CUgraphEdgeData **edges, size_t *count)
{
    if (nodes)
        *nodes = NULL;
    if (edges)
        *edges = NULL;
    if (count)
        *count = 0;
    return get_info(handle, status, id, graph);
}

static CUresult exchange_mode(CUstreamCaptureMode *mode)
{
    TRY(require(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED));
    CUstreamCaptureMode previous = this_thread.capture_mode;
    this_thread.capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

/* No graphics API is simulated, so what is captured for one is dropped. */
#if CUDA_VERSION < 13010
typedef struct CUstreamCigCaptureParams_st CUstreamCigCaptureParams;
#endif

/* clang-format off */
EXPORT_PTSZ(cuStreamBeginCaptureToCig, , 13010, begin(handle, CU_STREAM_CAPTURE_MODE_RELAXED, NULL),
    CUstream handle, UNUSED CUstreamCigCaptureParams *parameters)
EXPORT_PTSZ(cuStreamEndCaptureToCig, , 13010, end(handle, NULL), CUstream handle)
EXPORT_PTSZ(cuStreamBeginCapture, , 10000, begin(handle, CU_STREAM_CAPTURE_MODE_GLOBAL, NULL),
    CUstream handle)
EXPORT_PTSZ(cuStreamBeginCapture, _v2, 10010, begin(handle, mode, NULL),
    CUstream handle, CUstreamCaptureMode mode)
EXPORT_PTSZ(cuStreamBeginCaptureToGraph, , 12030,
    begin_in_graph(handle, graph, dependencies, edges, count, mode),
    CUstream handle, CUgraph graph, const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
    size_t count, CUstreamCaptureMode mode)
EXPORT_PTSZ(cuStreamEndCapture, , 10000, end(handle, graph), CUstream handle, CUgraph *graph)
EXPORT_PTSZ(cuStreamIsCapturing, , 10000, get_info(handle, status, NULL, NULL),
    CUstream handle, CUstreamCaptureStatus *status)
EXPORT_PTSZ(cuStreamGetCaptureInfo, , 10010, get_info(handle, status, id, NULL),
    CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id)
EXPORT_PTSZ(cuStreamGetCaptureInfo, _v2, 11030,
    get_full_info(handle, status, id, graph, nodes, NULL, count),
    CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
    const CUgraphNode **nodes, size_t *count)
EXPORT_PTSZ(cuStreamGetCaptureInfo, _v3, 12030,
    get_full_info(handle, status, id, graph, nodes, edges, count),
    CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
    const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count)
EXPORT(cuThreadExchangeStreamCaptureMode, , 10010, exchange_mode(mode), CUstreamCaptureMode *mode)
