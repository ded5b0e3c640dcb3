/* Allocation: a hit, or else reuse across streams, growth, or the driver's own call. */
#include "pool/device/capture.h"
#include "pool/device/job.h"
#include "pool/device/ledger.h"
#include "pool/device/mempool.h"
#include "pool/runs.h"

static CUresult call_driver(struct request *request)
{
    CUdeviceptr address = 0;
    CUresult result = request->stream
                          ? DRIVER(cuMemAllocAsync)(&address, request->size, request->stream)
                          : DRIVER(cuMemAlloc_v2)(&address, request->size);

    request->address = address;
    return result;
}

/* The program's own call is made in the program's own capture mode: it may be one that is refused.
 */
static CUresult attempt_driver(struct job *job)
{
    struct device *device = job->device;
    struct request *request = job->request;

    if (request->size > device_headroom(device) ||
        (job->was_refused && job->releases == device->releases))
        return CUDA_ERROR_OUT_OF_MEMORY;

    job->releases = device->releases;
    device->charged += request->size;
    lock_release(&device->lock);
    stop_relaxing(job->relaxation);
    CUresult result = call_driver(request);
    job->relaxation = relax();
    lock_acquire(&device->lock);

    struct allocation *allocation = NULL;
    if (result == CUDA_SUCCESS)
        allocation = ledger_add(device, request, job->supply ? SOURCE_DIRECT : SOURCE_FORWARDED,
                                job->stream);
    if (allocation)
        allocation->context = job->stream ? NULL : job->context;
    else
        device->charged -= request->size;
    job->was_refused = result == CUDA_ERROR_OUT_OF_MEMORY;
    return result;
}

static CUresult measure_available(struct job *job)
{
    size_t free = 0, total;

    TRY(UNLOCKED(job->device,
                 IN_CONTEXT(job->context->facts.handle, DRIVER(cuMemGetInfo_v2)(&free, &total))));
    job->supply->available = sizing_available(free, device_headroom(job->device));
    policy_start(&job->supply->policy, job->supply->available);
    return CUDA_SUCCESS;
}

static struct chunk_plan plan_for(const struct job *job)
{
    const struct supply *supply = job->supply;

    return policy_plan(&supply->policy, &supply->pool, job->size, supply->available);
}

/* Gives idle chunks back while one more of `length` would set a needless peak. */
static void make_way(struct job *job, size_t length)
{
    struct supply *supply = job->supply;

    if (!supply->pool.idle ||
        !policy_is_excessive(&supply->policy, &supply->pool, length, job->size))
        return;

    /* cuMemFree would wait for a busy context, and the program's call would not have. */
    if (supply->context && !context_catch_up_users(supply->context, ONLY_ASK))
        return;
    while (supply_release(supply, job->stream, IDLE_SMALLEST) &&
           policy_is_excessive(&supply->policy, &supply->pool, length, job->size))
        continue;
}

static CUresult grow(struct job *job)
{
    struct supply *supply = job->supply;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;

    TRY(measure_available(job));
    if (job->request->size >= supply->policy.largest_pooled)
        return attempt_driver(job);

    struct chunk_plan plan = plan_for(job);
    if (!plan.is_sized)
        make_way(job, plan.length);
    if (!plan.is_sized && job->stream && policy_is_probe(job->size, supply->available))
        return attempt_driver(job);

    while (plan.length && result == CUDA_ERROR_OUT_OF_MEMORY) {
        result = supply_grow(supply, job->stream, plan, job->size, &job->piece);
        plan.length = job->is_frugal ? policy_smaller_chunk(plan.length, job->size) : 0;
    }
    return result;
}

static bool prefers_waiting(const struct job *job)
{
    const struct supply *supply = job->supply;

    return job->is_frugal ||
           policy_prefers_waiting(&supply->policy, &supply->pool, plan_for(job).length, job->size);
}

static CUresult attempt_pool(struct job *job)
{
    struct supply *supply = job->supply;

    if (supply->policy.largest_pooled && job->request->size >= supply->policy.largest_pooled)
        return attempt_driver(job);
    if ((job->is_frugal && reuse_ready(job)) || reuse_across_streams(job, prefers_waiting(job)))
        return CUDA_SUCCESS;

    UNLOCKED(job->device, (lock_acquire(&supply->growth), 0));
    CUresult result = reuse_ready(job) ? CUDA_SUCCESS : grow(job);
    lock_release(&supply->growth);
    return result;
}

/* Enters the live `piece` in the ledger. If it `is_pending`, earlier work on `stream` may touch it.
 */
FAST_PATH CUresult hand_out(struct request *request, struct supply *supply, struct stream *stream,
                            struct piece *piece, bool is_pending)
{
    request->address = piece_address(piece, pool_round(request->size));

    struct allocation *allocation = ledger_add(supply->device, request, SOURCE_POOLED, stream);
    if (unlikely(!allocation)) {
        if (is_pending)
            pool_put_pending(piece, &stream->timeline, stream->owed, NULL);
        else
            pool_put(piece);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    pool_note_use(&supply->pool);
    piece->user = allocation;
    allocation->piece = piece;
    allocation->context = supply->context;
    if (is_pending) {
        allocation->stream = stream;
        allocation->stream_id = stream->timeline.id;
        allocation->owed = stream->owed;
    }
    return CUDA_SUCCESS;
}

/* `supply` is NULL for a request that is forwarded. */
SLOW_PATH static CUresult allocate_slowly(struct request *request, struct context *context,
                                          struct stream *stream, struct supply *supply)
{
    struct job job = {request, context->device, context,
                      stream,  supply,          .size = pool_round(request->size)};

    if (!supply)
        return job_run(&job, attempt_driver);
    if (request->size >= supply->policy.largest_pooled || !reuse_ready(&job))
        TRY(job_run(&job, attempt_pool));
    return job.piece ? hand_out(request, supply, stream, job.piece, stream != NULL) : CUDA_SUCCESS;
}

FAST_PATH CUresult allocate_and_unlock(struct request *request, struct context *context,
                                       struct stream *stream, struct supply *supply)
{
    struct device *device = context->device;
    struct piece *piece = NULL;
    bool was_pending;

    if (likely(supply && request->size < supply->policy.largest_pooled))
        piece = pool_take(&supply->pool, stream ? &stream->timeline : NULL,
                          pool_round(request->size), &was_pending);

    CUresult result = likely(piece)
                          ? hand_out(request, supply, stream, piece, stream && was_pending)
                          : allocate_slowly(request, context, stream, supply);
    lock_release(&device->lock);
    return result;
}

FAST_PATH bool may_pool(const struct request *request, const struct context *context,
                        enum served served)
{
    return (load_relaxed(&devices.served) & served) && request->size < SIZE_LARGEST &&
           request->origin.role != ORIGIN_BYPASSED && !context->facts.green;
}

/* During a capture, only the driver knows whether this thread may make the call. */
FAST_PATH CUresult allocate_now(struct request *request)
{
    CUcontext handle;
    struct context *context;

    TRY(context_current(&handle));
    TRY(context_lock(handle, &context));

    bool is_pooled = may_pool(request, context, SERVE_DEVICE) && !capture_is_underway() &&
                     (request->origin.role != ORIGIN_CACHE || devices.has_arenas);
    return allocate_and_unlock(request, context, NULL, is_pooled ? &context->supply : NULL);
}

FAST_PATH CUresult allocate_in_stream(struct request *request)
{
    struct stream_name name;
    struct stream *stream;

    if (capture_is_underway() && capture_affects(request->stream))
        return call_driver(request);
    TRY(stream_name_of(request->stream, &name));
    TRY(stream_lock(&name, &stream));

    struct context *context = stream->context;
    struct supply *supply = NULL;
    mempool_learn(context->device);
    if (likely(may_pool(request, context, SERVE_ASYNC) && context->device->mempool.is_current)) {
        supply = container_of(stream->timeline.home, struct supply, pool);
        timeline_note_allocation(&stream->timeline, &supply->pool);
    }
    return allocate_and_unlock(request, context, stream, supply);
}

__attribute__((flatten)) CUresult devices_allocate(struct request *request)
{
    return request->stream ? allocate_in_stream(request) : allocate_now(request);
}
