/* Allocations that the driver makes itself: still charged, and on the books. */
#include "pool/device/job.h"
#include "pool/device/ledger.h"
#include "pool/device/mempool.h"
#include "pool/device/remnants.h"

static CUresult call_driver(struct request *request)
{
    CUdeviceptr address = 0;

    if (request->call)
        return request->call->make(request->call);

    CUresult result = request->stream
                          ? DRIVER(cuMemAllocAsync)(&address, request->size, request->stream)
                          : DRIVER(cuMemAlloc_v2)(&address, request->size);
    request->address = address;
    return result;
}

SLOW_PATH CUresult forward_unrecorded(struct request *request)
{
    return call_driver(request);
}

/* The program's own call is made in the program's own capture mode, where it may be refused. */
CUresult forward_attempt(struct job *job)
{
    struct device *device = job->device;
    struct request *request = job->request;
    size_t estimate = request->size;

    if (estimate > device_headroom(device) ||
        (job->was_refused && job->released == device->released))
        return CUDA_ERROR_OUT_OF_MEMORY;

    job->released = device->released;
    device->charged += estimate;
    if (request->kind != MEMORY_ASYNC)
        supply_squeeze_default_pool(device);

    /* Where the driver's pool serves every such call, remnants are what it serves them from. */
    if (job->supply || !job->stream)
        remnants_make_room(device);
    lock_release(&device->lock);
    stop_relaxing(job->relaxation);
    CUresult result = call_driver(request);
    job->relaxation = relax();
    lock_acquire(&device->lock);
    device->charged -= estimate;
    job->was_refused = result == CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS || !request->address)
        return result;

    struct allocation *allocation =
        ledger_add(device, request, job->supply ? SOURCE_DIRECT : SOURCE_FORWARDED, job->stream);
    if (allocation) {
        device->charged += request->size;
        allocation->context = job->stream ? NULL : job->context;
        mempool_note_growth(device);
    }
    return CUDA_SUCCESS;
}

/* A capturing stream is asked nothing. If it has no record, the current context stands in. */
SLOW_PATH CUresult forward_into_graph(struct request *request)
{
    struct stream_name name;
    struct stream *stream = NULL;
    struct context *context;
    CUcontext current;

    request->kind = MEMORY_GRAPH;
    TRY(call_driver(request));
    if (stream_name_of(request->stream, &name) == CUDA_SUCCESS)
        stream = device_search(stream_find_resident, &name);
    if (stream)
        context = stream->context;
    else if (context_current(&current) != CUDA_SUCCESS ||
             context_lock(current, &context) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    ledger_add(context->device, request, SOURCE_FORWARDED, stream);
    lock_release(&context->device->lock);
    return CUDA_SUCCESS;
}

CUresult devices_allocate_on(struct request *request, CUdevice device)
{
    struct job job = {.request = request};
    struct context *context;
    CUcontext current;

    /* A context isn't needed, but lets a refusal say what the driver has free. */
    if (context_current(&current) == CUDA_SUCCESS &&
        context_lock(current, &context) == CUDA_SUCCESS)
        lock_release(&context->device->lock);

    /* The driver has its own code for a device that doesn't exist. */
    if (!INSIST(device_get(device, &job.device)))
        return call_driver(request);
    lock_acquire(&job.device->lock);
    CUresult result = job_run(&job, forward_attempt);
    lock_release(&job.device->lock);
    return result;
}
