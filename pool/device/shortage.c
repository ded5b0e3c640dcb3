/* When memory runs short: first what costs no wait, then what does, and only then a refusal. */
#include "pool/device/job.h"
#include "pool/runs.h"

/* Other threads go on freeing in stream order while we wait, and each round takes in more. */
#define LAST_RESORTS 3

void reclaim(struct device *device, struct stream *stream, enum patience patience)
{
    streams_catch_up(device, NULL, ONLY_ASK);
    list_for_each (struct supply, supply, &device->supplies, link) {
        if (list_is_empty(&supply->pool.idle_chunks) ||
            (supply->context && patience == ONLY_ASK &&
             !context_catch_up_users(supply->context, ONLY_ASK)))
            continue;
        while (supply_release(supply, stream, IDLE_SIZED_TOO))
            continue;
    }
    supply_flush_default_pool(device);
}

void drain(struct device *device)
{
    streams_catch_up(device, NULL, WAIT_FOR_IT);
    list_for_each (struct context, context, &device->context_list, link)
        if (!list_is_empty(&context->parked.pending))
            context_catch_up_users(context, WAIT_FOR_IT);
}

static bool is_hopeless(const struct job *job)
{
    const struct device *device = job->device;
    size_t used = device->direct;

    list_for_each (struct supply, supply, &device->supplies, link)
        used += supply->pool.used;
    return job->request->size > size_excess(size_min(device->limit, device->total), used);
}

static bool is_worth_a_wait(const struct job *job)
{
    list_for_each (struct supply, supply, &job->device->supplies, link)
        if (!list_is_empty(&supply->pool.idle_chunks))
            return true;
    return job->device->in_transit ||
           (job->supply && pool_free_bytes(&job->supply->pool) >= job->size);
}

/* A program that ends a context while another thread is using it gets an error, as natively. */
static bool has_lost_context(const struct job *job, uint64_t id)
{
    return job->context->parked.id != id;
}

/* With the gate closed, no other thread holds memory in transit, or can take what is given back. */
static CUresult attempt_alone(struct job *job, uint64_t id, CUresult (*attempt)(struct job *))
{
    struct device *device = job->device;
    CUresult result = CUDA_ERROR_CONTEXT_IS_DESTROYED;

    gate_leave(&device->gate);
    UNLOCKED(device, (gate_close(&device->gate), 0));
    if (!has_lost_context(job, id)) {
        reclaim(device, job->stream, WAIT_FOR_IT);
        result = attempt(job);
    }
    gate_open_and_stay(&device->gate);
    return result;
}

static void report(struct job *job)
{
    struct device *device = job->device;
    struct shortage shortage = {.request = job->request, .limit = device->limit};
    size_t total;

    UNLOCKED(device, IN_CONTEXT(job->context->facts.handle,
                                DRIVER(cuMemGetInfo_v2)(&shortage.driver_free, &total)));
    list_for_each (struct supply, supply, &device->supplies, link)
        shortage.largest_free = size_max(shortage.largest_free, pool_largest_free(&supply->pool));
    devices.observer->fail(device->ordinal, job->stream ? job->stream->label : NULL, &shortage);
}

static CUresult overcome(struct job *job, uint64_t id, CUresult (*attempt)(struct job *))
{
    if (is_hopeless(job))
        return CUDA_ERROR_OUT_OF_MEMORY;

    job->is_frugal = true;
    reclaim(job->device, job->stream, ONLY_ASK);
    CUresult result = attempt(job);
    for (int round = 0; round < LAST_RESORTS; round++) {
        if (result != CUDA_ERROR_OUT_OF_MEMORY || !is_worth_a_wait(job))
            break;
        drain(job->device);
        result = attempt_alone(job, id, attempt);
    }
    return result;
}

CUresult job_run(struct job *job, CUresult (*attempt)(struct job *))
{
    uint64_t id = job->context->parked.id;

    job->relaxation = visit_begin(job->device);
    CUresult result = has_lost_context(job, id) ? CUDA_ERROR_CONTEXT_IS_DESTROYED : attempt(job);

    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = overcome(job, id, attempt);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        report(job);
    visit_end(job->device, job->relaxation);
    return result;
}

size_t devices_release_idle(CUdevice ordinal)
{
    struct device *device = device_if_used(ordinal);

    if (!device)
        return 0;

    lock_acquire(&device->lock);
    struct relaxation relaxation = visit_begin(device);
    size_t before = device->charged - device->direct;
    drain(device);
    reclaim(device, NULL, WAIT_FOR_IT);
    size_t released = size_excess(before, device->charged - device->direct);
    visit_end(device, relaxation);
    lock_release(&device->lock);
    return released;
}
