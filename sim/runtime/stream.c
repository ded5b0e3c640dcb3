/* Streams, events and captured graphs, whose handles are the driver's own. */
#include "sim/runtime/runtime.h"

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

EXPORT(cudaEventCreate, driver->cuEventCreate(event, 0), cudaEvent_t *event)
EXPORT(cudaEventCreateWithFlags, driver->cuEventCreate(event, flags),
    cudaEvent_t *event, unsigned flags)
EXPORT(cudaEventDestroy, driver->cuEventDestroy(event), cudaEvent_t event)
EXPORT_BOTH(cudaEventRecord, _ptsz, driver->cuEventRecord(event, stream),
    cudaEvent_t event, cudaStream_t stream)
EXPORT(cudaEventQuery, driver->cuEventQuery(event), cudaEvent_t event)
EXPORT(cudaEventSynchronize, driver->cuEventSynchronize(event), cudaEvent_t event)
EXPORT(cudaEventElapsedTime, driver->cuEventElapsedTime(milliseconds, start, end),
    float *milliseconds, cudaEvent_t start, cudaEvent_t end)

EXPORT_BOTH(cudaStreamBeginCapture, _ptsz,
    driver->cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode),
    cudaStream_t stream, enum cudaStreamCaptureMode mode)
EXPORT_BOTH(cudaStreamEndCapture, _ptsz, driver->cuStreamEndCapture(stream, graph),
    cudaStream_t stream, cudaGraph_t *graph)
EXPORT_BOTH(cudaStreamIsCapturing, _ptsz,
    driver->cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status),
    cudaStream_t stream, enum cudaStreamCaptureStatus *status)
EXPORT(cudaGraphInstantiate, driver->cuGraphInstantiateWithFlags(executable, graph, flags),
    cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
EXPORT_BOTH(cudaGraphLaunch, _ptsz, driver->cuGraphLaunch(executable, stream),
    cudaGraphExec_t executable, cudaStream_t stream)
EXPORT(cudaGraphDestroy, driver->cuGraphDestroy(graph), cudaGraph_t graph)
EXPORT(cudaGraphExecDestroy, driver->cuGraphExecDestroy(executable), cudaGraphExec_t executable)
