/* Hooks that keep what the pools know of streams true. */
#include "shim/cuda/hook.h"

EXPORT CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return HOOK(cuStreamCreate, (stream, flags), devices_create_stream(stream, flags, CALL));
}

EXPORT CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    return HOOK(cuStreamCreateWithPriority, (stream, flags, priority),
                devices_create_stream(stream, flags, CALL));
}

EXPORT CUresult cuStreamQuery(CUstream stream)
{
    return HOOK(cuStreamQuery, (stream), devices_query_stream(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamQuery_ptsz(CUstream stream)
{
    return HOOK(cuStreamQuery_ptsz, (stream), devices_query_stream(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamSynchronize(CUstream stream)
{
    return HOOK(cuStreamSynchronize, (stream), devices_synchronize_stream(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    return HOOK(cuStreamSynchronize_ptsz, (stream),
                devices_synchronize_stream(or_per_thread(stream), CALL));
}

EXPORT CUresult cuEventSynchronize(CUevent event)
{
    return HOOK(cuEventSynchronize, (event), devices_synchronize_event(CALL));
}

EXPORT CUresult cuStreamDestroy(CUstream stream)
{
    return HOOK(cuStreamDestroy, (stream), devices_destroy_stream(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamDestroy_v2(CUstream stream)
{
    return HOOK(cuStreamDestroy_v2, (stream), devices_destroy_stream(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return HOOK(cuStreamWaitEvent, (stream, event, flags),
                devices_wait_for_event(or_legacy(stream), event, CALL));
}

EXPORT CUresult cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags)
{
    return HOOK(cuStreamWaitEvent_ptsz, (stream, event, flags),
                devices_wait_for_event(or_per_thread(stream), event, CALL));
}

EXPORT CUresult cuStreamBeginCapture(CUstream stream)
{
    return HOOK(cuStreamBeginCapture, (stream), devices_begin_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    return HOOK(cuStreamBeginCapture_ptsz, (stream),
                devices_begin_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    return HOOK(cuStreamBeginCapture_v2, (stream, mode),
                devices_begin_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    return HOOK(cuStreamBeginCapture_v2_ptsz, (stream, mode),
                devices_begin_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph,
                                            const CUgraphNode *nodes, const CUgraphEdgeData *edges,
                                            size_t count, CUstreamCaptureMode mode)
{
    return HOOK(cuStreamBeginCaptureToGraph, (stream, graph, nodes, edges, count, mode),
                devices_begin_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph,
                                                 const CUgraphNode *nodes,
                                                 const CUgraphEdgeData *edges, size_t count,
                                                 CUstreamCaptureMode mode)
{
    return HOOK(cuStreamBeginCaptureToGraph_ptsz, (stream, graph, nodes, edges, count, mode),
                devices_begin_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode,
                                              CUgraph graph, CUgraphRecaptureCallback callback,
                                              void *data)
{
    return HOOK(cuStreamBeginRecaptureToGraph, (stream, mode, graph, callback, data),
                devices_begin_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamBeginRecaptureToGraph_ptsz(CUstream stream, CUstreamCaptureMode mode,
                                                   CUgraph graph, CUgraphRecaptureCallback callback,
                                                   void *data)
{
    return HOOK(cuStreamBeginRecaptureToGraph_ptsz, (stream, mode, graph, callback, data),
                devices_begin_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamBeginCaptureToCig(CUstream stream, CUstreamCigCaptureParams *parameters)
{
    return HOOK(cuStreamBeginCaptureToCig, (stream, parameters),
                devices_begin_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamBeginCaptureToCig_ptsz(CUstream stream,
                                               CUstreamCigCaptureParams *parameters)
{
    return HOOK(cuStreamBeginCaptureToCig_ptsz, (stream, parameters),
                devices_begin_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamEndCaptureToCig(CUstream stream)
{
    return HOOK(cuStreamEndCaptureToCig, (stream), devices_end_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamEndCaptureToCig_ptsz(CUstream stream)
{
    return HOOK(cuStreamEndCaptureToCig_ptsz, (stream),
                devices_end_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return HOOK(cuStreamEndCapture, (stream, graph), devices_end_capture(or_legacy(stream), CALL));
}

EXPORT CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return HOOK(cuStreamEndCapture_ptsz, (stream, graph),
                devices_end_capture(or_per_thread(stream), CALL));
}

EXPORT CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return HOOK(cuEventRecord, (event, stream),
                devices_record_event(event, or_legacy(stream), CALL));
}

EXPORT CUresult cuEventRecord_ptsz(CUevent event, CUstream stream)
{
    return HOOK(cuEventRecord_ptsz, (event, stream),
                devices_record_event(event, or_per_thread(stream), CALL));
}

EXPORT CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
    return HOOK(cuEventRecordWithFlags, (event, stream, flags),
                devices_record_event(event, or_legacy(stream), CALL));
}

EXPORT CUresult cuEventRecordWithFlags_ptsz(CUevent event, CUstream stream, unsigned flags)
{
    return HOOK(cuEventRecordWithFlags_ptsz, (event, stream, flags),
                devices_record_event(event, or_per_thread(stream), CALL));
}
