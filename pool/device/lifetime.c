#include "pool/device/lifetime.h"

#include <string.h>

#include "pool/device/blocking.h"
#include "pool/device/capture.h"
#include "pool/device/identity.h"
#include "pool/device/ipc.h"
#include "pool/device/job.h"
#include "pool/device/peers.h"
#include "pool/device/range.h"

struct lock lifetime_lock;

static struct primary {
    CUcontext handle;
    unsigned retains; /* those that we saw: there may be more, and a reset may have voided them */
} primaries[MOST_DEVICES];

void lifetime_forget_all(void)
{
    lifetime_lock = (struct lock){0};
    memset(primaries, 0, sizeof(primaries));
}

CUresult devices_destroy_stream(CUstream stream, const struct call *call)
{
    struct stream_name name = {.handle = stream, .key = (uintptr_t)stream};

    if (stream_is_default(stream))
        return call->make(call);
    for_each_device (device) {
        lock_acquire(&device->lock);
        struct stream *record = stream_find(device, &name);
        if (record)
            stream_see_off(record);
        lock_release(&device->lock);
    }
    blocking_see_off(stream);
    TRY(call->make(call));
    capture_forget_stream(stream);
    return CUDA_SUCCESS;
}

struct ending {
    CUcontext handle; /* or NULL */
    CUgreenCtx green; /* or NULL */
    CUdevice primary; /* or NO_DEVICE; its green contexts end with it */
    const struct call *call;

    /* Asked after a call that succeeded; NULL if the call always ends the context. */
    bool (*has_ended)(const struct ending *ending);

    const struct context_facts *lost; /* that has ended unseen; or NULL */
};

static bool concerns(const struct context_facts *facts, const void *argument)
{
    const struct ending *ending = argument;

    if (ending->lost)
        return facts->id == ending->lost->id;
    return facts->handle == ending->handle ||
           (facts->green && (facts->green == ending->green || facts->ordinal == ending->primary));
}

static struct context *first_concerned(const struct ending *ending, struct device *device)
{
    list_for_each (struct context, context, &device->context_list, link)
        if (concerns(&context->facts, ending))
            return context;
    return NULL;
}

/* Idle async chunks would outlive the context, perhaps with none left to free them from. */
static void trim_async(const struct ending *ending, struct device *device)
{
    struct relaxation relaxation = visit_begin(device);
    struct context *context = first_concerned(ending, device);

    if (context && !context->is_guest && !context->facts.green) {
        streams_catch_up(device, NULL, ONLY_ASK);
        supply_trim(&device->async, 0);
    }
    visit_end(device, relaxation);
}

/* Closes the gate if the device knows the context, and makes its records unfindable. */
static bool prepare(const struct ending *ending, struct device *device)
{
    lock_acquire(&device->lock);
    bool is_concerned = first_concerned(ending, device) != NULL;
    if (is_concerned) {
        if (pool_idle(&device->async.pool) && ending->call)
            trim_async(ending, device);
        UNLOCKED(device, (gate_close(&device->gate), 0));
        list_for_each (struct context, context, &device->context_list, link)
            context->is_ending = concerns(&context->facts, ending);
        contexts_outwait(device, concerns, ending);
    }
    lock_release(&device->lock);
    return is_concerned;
}

static void conclude(struct device *device, bool has_ended)
{
    bool has_lost_own = false;

    lock_acquire(&device->lock);
    list_for_each (struct context, context, &device->context_list, link) {
        if (context->is_ending && has_ended) {
            has_lost_own |= !context->is_guest;
            capture_forget_context(context->facts.handle);
            context_delete(context);
        }
        context->is_ending = false;
    }
    /* A range outlives the context whose blocks it has just got back. */
    if (has_lost_own && device->range)
        range_release(device, SIZE_MAX);
    lock_release(&device->lock);
    gate_open(&device->gate);
}

/* With no call, the context has ended already. */
static CUresult end_locked(const struct ending *ending)
{
    bool is_closed[DEVICE_SLOTS] = {false};

    for_each_device (device)
        is_closed[SLOT_OF(device->ordinal)] = prepare(ending, device);

    CUresult result = ending->call ? ending->call->make(ending->call) : CUDA_SUCCESS;
    bool has_ended = result == CUDA_SUCCESS && (!ending->has_ended || ending->has_ended(ending));
    for_each_device (device)
        if (is_closed[SLOT_OF(device->ordinal)])
            conclude(device, has_ended);
    if (has_ended) {
        identities_forget(concerns, ending);
        blocking_forget_context(ending->handle);
        capture_forget_context(ending->handle);
        imports_forget_context(ending->handle);
    }
    return result;
}

/* The driver's call would wait for the context's work with our gates closed, and so hold up other
 * contexts. This waits first, with them open. */
static void wait_for_work(const struct ending *ending)
{
    struct relaxation relaxation = relax();

    for_each_device (device) {
        lock_acquire(&device->lock);
        struct context *context = first_concerned(ending, device);
        if (context && !context->is_ending) {
            /* The blocks that it has parked in a range stay there, where a peer may be at work. */
            if (device->range && !list_is_empty(&context->parked.pending))
                context_synchronize_users(context, NULL);
            else
                context_catch_up(context, WAIT_FOR_IT);
        }
        lock_release(&device->lock);
    }
    stop_relaxing(relaxation);
}

static CUresult end(const struct ending *ending)
{
    if (!ending->has_ended && !ending->lost)
        wait_for_work(ending);
    lock_acquire(&lifetime_lock);
    CUresult result = end_locked(ending);
    lock_release(&lifetime_lock);
    return result;
}

void lifetime_note_loss(const struct context_facts *context)
{
    end(&(struct ending){.handle = context->handle, .lost = context});
}

CUresult devices_destroy_context(CUcontext context, const struct call *call)
{
    return end(&(struct ending){.handle = context, .primary = NO_DEVICE, .call = call});
}

/* A context must be current to be detached, and is popped if that was its last user. */
static bool is_no_longer_current(const struct ending *ending)
{
    CUcontext current;

    return INSIST(DRIVER(cuCtxGetCurrent)(&current)) && current != ending->handle;
}

CUresult devices_detach_context(CUcontext context, const struct call *call)
{
    return end(&(struct ending){context, NULL, NO_DEVICE, call, .has_ended = is_no_longer_current});
}

static bool is_valid(CUdevice device)
{
    return device >= 0 && device < MOST_DEVICES;
}

CUresult devices_create_context(CUdevice device, const CUcontext *context, const struct call *call)
{
    lock_acquire(&lifetime_lock);
    CUresult result = devices_rescue(device, call);
    if (result == CUDA_SUCCESS)
        peers_welcome(*context);
    lock_release(&lifetime_lock);
    return result;
}

CUresult devices_retain_primary(CUdevice device, const CUcontext *context, const struct call *call)
{
    lock_acquire(&lifetime_lock);
    CUresult result = devices_rescue(device, call);
    if (result == CUDA_SUCCESS && is_valid(device)) {
        primaries[device] = (struct primary){*context, primaries[device].retains + 1};
        peers_welcome(*context);
    }
    lock_release(&lifetime_lock);
    return result;
}

static bool is_inactive(const struct ending *ending)
{
    unsigned flags;
    int is_active;

    return INSIST(DRIVER(cuDevicePrimaryCtxGetState)(ending->primary, &flags, &is_active)) &&
           !is_active;
}

/* A green context retains the primary one, and may have been the last to do so. */
CUresult devices_destroy_green_context(CUgreenCtx green, const struct call *call)
{
    CUcontext handle = NULL;

    if (green && DRIVER(cuCtxFromGreenCtx))
        (void)INSIST(DRIVER(cuCtxFromGreenCtx)(&handle, green));
    TRY(end(&(struct ending){handle, green, NO_DEVICE, .call = call}));
    lock_acquire(&lifetime_lock);
    for (CUdevice device = 0; device < MOST_DEVICES; device++) {
        struct ending ending = {.handle = primaries[device].handle, .primary = device};

        if (ending.handle && is_inactive(&ending))
            end_locked(&ending);
    }
    lock_release(&lifetime_lock);
    return CUDA_SUCCESS;
}

/* Code that we don't see may have retained it. Then borrowing it is the only way to its handle. */
static struct ending ending_of_primary(CUdevice device, const struct call *call)
{
    struct ending ending = {.handle = primaries[device].handle, .primary = device, .call = call};

    if (!ending.handle && !is_inactive(&ending) &&
        INSIST(DRIVER(cuDevicePrimaryCtxRetain)(&ending.handle, device)))
        (void)INSIST(DRIVER(cuDevicePrimaryCtxRelease)(device));
    return ending;
}

/* The count only spares the usual release from closing gates. The driver has the last word. */
static CUresult release_locked(CUdevice device, const struct call *call)
{
    struct ending ending = ending_of_primary(device, call);

    ending.has_ended = is_inactive;
    if (primaries[device].retains <= 1)
        return end_locked(&ending);

    TRY(call->make(call));
    ending.call = NULL;
    return is_inactive(&ending) ? end_locked(&ending) : CUDA_SUCCESS;
}

CUresult devices_release_primary(CUdevice device, const struct call *call)
{
    if (!is_valid(device))
        return call->make(call);

    lock_acquire(&lifetime_lock);
    CUresult result = release_locked(device, call);
    if (result == CUDA_SUCCESS && primaries[device].retains)
        primaries[device].retains--;
    lock_release(&lifetime_lock);
    return result;
}

CUresult devices_reset_primary(CUdevice device, const struct call *call)
{
    if (!is_valid(device))
        return call->make(call);

    lock_acquire(&lifetime_lock);
    struct ending ending = ending_of_primary(device, call);
    primaries[device].retains = 0;
    lock_release(&lifetime_lock);
    return end(&ending);
}
