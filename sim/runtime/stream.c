/* Streams, events and captured graphs, whose handles are the driver's own. */
#include "sim/runtime/runtime.h"

#include <string.h>

static CUresult open_event(cudaEvent_t *event, cudaIpcEventHandle_t handle)
{
    CUipcEventHandle same;
    _Static_assert(sizeof same == sizeof handle, "same layout");
    memcpy(&same, &handle, sizeof same);
    return legacy.cuIpcOpenEventHandle(event, same);
}

/* clang-format off */
EXPORT(cudaStreamCreate, driver->cuStreamCreateWithPriority(stream, 0, 0), cudaStream_t *stream)
EXPORT(cudaStreamCreateWithFlags, driver->cuStreamCreateWithPriority(stream, flags, 0),
    cudaStream_t *stream, unsigned flags)
EXPORT(cudaStreamCreateWithPriority, driver->cuStreamCreateWithPriority(stream, flags, priority),
    cudaStream_t *stream, unsigned flags, int priority)
EXPORT(cudaStreamDestroy, driver->cuStreamDestroy(stream), cudaStream_t stream)
EXPORT_BOTH(cudaStreamSynchronize, _ptsz, driver->cuStreamSynchronize(stream), cudaStream_t stream)
EXPORT_BOTH(cudaStreamQuery, _ptsz, driver->cuStreamQuery(stream), cudaStream_t stream)
EXPORT_BOTH(cudaStreamWaitEvent, _ptsz, driver->cuStreamWaitEvent(stream, event, flags),
    cudaStream_t stream, cudaEvent_t event, unsigned flags)
EXPORT_BOTH(cudaLaunchHostFunc, _ptsz, driver->cuLaunchHostFunc(stream, function, data),
    cudaStream_t stream, cudaHostFn_t function, void *data)
EXPORT_BOTH(cudaStreamAddCallback, _ptsz,
    driver->cuStreamAddCallback(stream, (CUstreamCallback)(void *)callback, data, flags),
    cudaStream_t stream, cudaStreamCallback_t callback, void *data, unsigned flags)
EXPORT_BOTH(cudaStreamGetFlags, _ptsz, driver->cuStreamGetFlags(stream, flags),
    cudaStream_t stream, unsigned *flags)
EXPORT_BOTH(cudaStreamGetPriority, _ptsz, driver->cuStreamGetPriority(stream, priority),
    cudaStream_t stream, int *priority)
EXPORT(cudaDeviceGetStreamPriorityRange, driver->cuCtxGetStreamPriorityRange(least, greatest),
    int *least, int *greatest)

EXPORT(cudaEventCreate, driver->cuEventCreate(event, 0), cudaEvent_t *event)
EXPORT(cudaEventCreateWithFlags, driver->cuEventCreate(event, flags),
    cudaEvent_t *event, unsigned flags)
EXPORT(cudaEventDestroy, driver->cuEventDestroy(event), cudaEvent_t event)
EXPORT_BOTH(cudaEventRecord, _ptsz, driver->cuEventRecord(event, stream),
    cudaEvent_t event, cudaStream_t stream)
EXPORT_BOTH(cudaEventRecordWithFlags, _ptsz, driver->cuEventRecordWithFlags(event, stream, flags),
    cudaEvent_t event, cudaStream_t stream, unsigned flags)
EXPORT(cudaEventQuery, driver->cuEventQuery(event), cudaEvent_t event)
EXPORT(cudaEventSynchronize, driver->cuEventSynchronize(event), cudaEvent_t event)
EXPORT(cudaEventElapsedTime, driver->cuEventElapsedTime(milliseconds, start, end),
    float *milliseconds, cudaEvent_t start, cudaEvent_t end)
EXPORT(cudaIpcGetEventHandle, driver->cuIpcGetEventHandle((CUipcEventHandle *)handle, event),
    cudaIpcEventHandle_t *handle, cudaEvent_t event)
EXPORT(cudaIpcOpenEventHandle, open_event(event, handle),
    cudaEvent_t *event, cudaIpcEventHandle_t handle)

EXPORT_BOTH(cudaStreamBeginCapture, _ptsz,
    driver->cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode),
    cudaStream_t stream, enum cudaStreamCaptureMode mode)
EXPORT_BOTH(cudaStreamEndCapture, _ptsz, driver->cuStreamEndCapture(stream, graph),
    cudaStream_t stream, cudaGraph_t *graph)
EXPORT_BOTH(cudaStreamIsCapturing, _ptsz,
    driver->cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status),
    cudaStream_t stream, enum cudaStreamCaptureStatus *status)
EXPORT_BOTH(cudaStreamGetCaptureInfo, _ptsz,
    driver->cuStreamGetCaptureInfo(stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id, graph,
                                   nodes, (const CUgraphEdgeData **)edges, count),
    cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
    cudaGraph_t *graph, const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
    size_t *count)
EXPORT_WITHOUT_CONTEXT(cudaThreadExchangeStreamCaptureMode,
    driver->cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode),
    enum cudaStreamCaptureMode *mode)
EXPORT(cudaGraphGetNodes, driver->cuGraphGetNodes(graph, nodes, count),
    cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
EXPORT(cudaGraphInstantiateWithFlags, driver->cuGraphInstantiateWithFlags(executable, graph, flags),
    cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
EXPORT(cudaGraphInstantiate, driver->cuGraphInstantiateWithFlags(executable, graph, flags),
    cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
EXPORT_BOTH(cudaGraphUpload, _ptsz, driver->cuGraphUpload(executable, stream),
    cudaGraphExec_t executable, cudaStream_t stream)
EXPORT_BOTH(cudaGraphLaunch, _ptsz, driver->cuGraphLaunch(executable, stream),
    cudaGraphExec_t executable, cudaStream_t stream)
EXPORT(cudaGraphDestroy, driver->cuGraphDestroy(graph), cudaGraph_t graph)
EXPORT(cudaGraphExecDestroy, driver->cuGraphExecDestroy(executable), cudaGraphExec_t executable)
EXPORT(cudaDeviceGraphMemTrim, driver->cuDeviceGraphMemTrim(device), int device)
EXPORT(cudaDeviceGetGraphMemAttribute,
    driver->cuDeviceGetGraphMemAttribute(device, (CUgraphMem_attribute)attribute, value),
    int device, enum cudaGraphMemAttributeType attribute, void *value)
EXPORT(cudaDeviceSetGraphMemAttribute,
    driver->cuDeviceSetGraphMemAttribute(device, (CUgraphMem_attribute)attribute, value),
    int device, enum cudaGraphMemAttributeType attribute, void *value)
