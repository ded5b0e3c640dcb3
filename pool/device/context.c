#include "pool/device/context.h"

#include <string.h>
#include <unistd.h>

#include "pool/device/capture.h"
#include "pool/device/identity.h"
#include "pool/device/ledger.h"
#include "pool/device/stream.h"
#include "pool/device/supply.h"

/* Even an idle GPU takes some microseconds to reach an event; a query takes about one. */
#define PROBE_QUERIES 32

#define OUTWAIT_MICROSECONDS 50

CUresult context_push(CUcontext handle, bool *was_pushed)
{
    CUcontext current;

    TRY(ASK(DRIVER(cuCtxGetCurrent)(&current)));
    *was_pushed = current != handle;
    return *was_pushed ? ASK(DRIVER(cuCtxPushCurrent_v2)(handle)) : CUDA_SUCCESS;
}

void context_pop(bool was_pushed)
{
    CUcontext popped;

    if (was_pushed)
        (void)INSIST(DRIVER(cuCtxPopCurrent_v2)(&popped));
}

/* There is no guessing: a green context that passed for another would be named after its end. */
static CUresult ask_if_green(CUgreenCtx *green)
{
    CUresult result = ASK(DRIVER(cuStreamGetGreenCtx)(CU_STREAM_LEGACY, green));

    if (result == CUDA_SUCCESS || !DRIVER(cuStreamGetCtx_v2))
        return result;
    return ASK(DRIVER(cuStreamGetCtx_v2)(CU_STREAM_LEGACY, &(CUcontext){0}, green));
}

/* A capture bars the legacy stream only if it is on a blocking one, and green streams are not. */
static CUresult ask_about_current(struct context_facts *facts)
{
    if (DRIVER(cuStreamGetGreenCtx) && !capture_takes_in(CU_STREAM_LEGACY))
        TRY(ask_if_green(&facts->green));
    TRY(ASK(DRIVER(cuCtxGetDevice)(&facts->ordinal)));
    return devices.is_unwatched ? identity_enrol(facts) : CUDA_SUCCESS;
}

/* A context that is capturing has a record from before. Unwatched records may be stale. */
CUresult context_ask(CUcontext handle, struct context_facts *facts)
{
    const struct context *known =
        devices.is_unwatched ? NULL : device_search(context_find_resident, handle);

    if (known) {
        *facts = known->facts;
        lock_release(&known->device->lock);
        return CUDA_SUCCESS;
    }
    *facts = (struct context_facts){.handle = handle};
    return IN_CONTEXT(handle, ask_about_current(facts));
}

/* Any context can reach pinned memory. */
static struct context *new_context(struct device *device, const struct context_facts *facts)
{
    struct context *context = depot_get(&device->context_records);

    if (!context)
        return NULL;
    if (!map_put(&device->contexts, (uintptr_t)facts->handle, context)) {
        depot_put(&device->context_records, context);
        return NULL;
    }

    memset(context, 0, sizeof(*context));
    context->facts = *facts;
    context->device = device;
    context->is_guest = facts->ordinal != device->ordinal;
    context->users[context->user_slots++] = context;
    list_init(&context->streams);
    list_init(&context->spare_fences);
    supply_init(&context->supply, device, context);
    timeline_init(&context->parked, NULL, device_new_ticket(device));
    if (device_is_pinned(device)) {
        list_for_each (struct context, other, &device->context_list, link) {
            context_add_user(other, context, ACCESS_BY_PROGRAM);
            context_add_user(context, other, ACCESS_BY_PROGRAM);
        }
    }
    list_append(&device->context_list, &context->link);
    store_relaxed(&device->guests, device->guests + context->is_guest);
    return context;
}

SLOW_PATH CUresult context_introduce(CUcontext handle, struct device *host,
                                     struct context **context)
{
    struct context_facts facts;

    TRY(context_ask(handle, &facts));
    if (!host)
        TRY(device_get(facts.ordinal, &host));

    /* Inside the gate, no record under this handle can be that of a context that is ending. */
    gate_enter(&host->gate);
    lock_acquire(&host->lock);
    *context = context_find(host, handle);
    if (!*context)
        *context = new_context(host, &facts);
    gate_leave(&host->gate);
    if (!*context) {
        lock_release(&host->lock);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    device_hint = host;
    return CUDA_SUCCESS;
}

CUresult context_lock_in(struct device *host, CUcontext handle, struct context **context)
{
    lock_acquire(&host->lock);
    *context = context_find(host, handle);
    if (*context)
        return CUDA_SUCCESS;
    lock_release(&host->lock);
    return context_introduce(handle, host, context);
}

#define for_each_user(user, owner)                              \
    for (unsigned slot = 0; slot < (owner)->user_slots; slot++) \
        for (struct context *user = (owner)->users[slot]; user; user = NULL)

static void settle_parked(struct context *owner)
{
    uint64_t done = owner->done;

    for_each_user (user, owner)
        done = user->done < done ? user->done : done;
    timeline_settle(&owner->parked, done);
}

void context_settle(struct context *context, uint64_t ticket)
{
    if (ticket <= context->done)
        return;
    context->done = ticket;
    list_for_each (struct stream, stream, &context->streams, link)
        stream_settle(stream, ticket);
    list_for_each (struct context, owner, &context->device->context_list, link)
        if (!list_is_empty(&owner->parked.pending))
            settle_parked(owner);
}

/* `current` is the thread's context if that is known, or NULL. */
static CUresult synchronize(struct context *context, CUcontext current)
{
    CUcontext handle = context->facts.handle;
    uint64_t ticket = context->device->ticket;

    context->waiters++;
    CUresult result = UNLOCKED(context->device,
                               handle == current ? DRIVER(cuCtxSynchronize)()
                                                 : IN_CONTEXT(handle, DRIVER(cuCtxSynchronize)()));
    context->waiters--;
    if (result == CUDA_SUCCESS)
        context_settle(context, ticket);
    return result;
}

/* Returns true if the probe is out of the way. */
static bool collect_probe(struct context *context)
{
    struct fence *probe = fence_hold(context->probe);

    if (!probe)
        return true;
    context_settle(context, fence_reach(context->device, probe, ONLY_ASK));
    if (context->probe == probe &&
        (probe->ticket <= context->done || load_acquire(&probe->state) == FENCE_FAILED)) {
        context->probe = NULL;
        fence_drop(probe);
    }
    fence_drop(probe);
    return !context->probe;
}

/* A probe that hasn't passed is left in place, so that even a context that is never idle is seen
 * to make progress. It would break a capture, so an unwatched context gets none. */
static bool poll(struct context *context)
{
    struct device *device = context->device;

    if (!DRIVER(cuCtxRecordEvent) || devices.is_unwatched || !collect_probe(context))
        return false;

    uint64_t ticket = device_new_ticket(device);
    struct fence *probe = context->probe = fence_open(context, ticket);
    if (!probe)
        return false;
    UNLOCKED(device, fence_record(probe, context->facts.handle, NULL));
    for (int query = 0; query < PROBE_QUERIES && !collect_probe(context); query++)
        arch_pause();
    return context->done >= ticket;
}

bool context_catch_up(struct context *context, enum patience patience)
{
    if (capture_involves(&context->facts))
        return false;
    return patience == WAIT_FOR_IT ? synchronize(context, NULL) == CUDA_SUCCESS : poll(context);
}

bool context_catch_up_users(struct context *owner, enum patience patience)
{
    bool all_are_idle = true;

    for_each_user (user, owner)
        all_are_idle &= context_catch_up(user, patience);
    return all_are_idle;
}

bool context_has_capturing_user(const struct context *owner)
{
    for_each_user (user, owner)
        if (capture_involves(&user->facts))
            return true;
    return false;
}

CUresult context_synchronize_users(struct context *owner, CUcontext current)
{
    struct device *device = owner->device;
    uint64_t id = owner->parked.id;

    for (unsigned slot = 0; owner->parked.id == id && slot < owner->user_slots;) {
        struct context *user = owner->users[slot];

        if (user && unlikely(user->is_ending)) {
            UNLOCKED(device, (gate_await_open(&device->gate), 0));
            continue;
        }
        if (user && unlikely(capture_involves(&user->facts)))
            return CUDA_ERROR_NOT_READY;
        if (user)
            TRY(synchronize(user, current));
        slot++;
    }
    return CUDA_SUCCESS;
}

static bool has_waiters(const struct device *device, context_filter *selects, const void *argument)
{
    list_for_each (struct context, context, &device->context_list, link)
        if (context->waiters && selects(&context->facts, argument))
            return true;
    return false;
}

void contexts_outwait(struct device *device, context_filter *selects, const void *argument)
{
    while (has_waiters(device, selects, argument))
        UNLOCKED(device, usleep(OUTWAIT_MICROSECONDS));
}

unsigned context_user_slot(const struct context *owner, const struct context *user)
{
    for (unsigned slot = 1; slot < owner->user_slots; slot++)
        if (owner->users[slot] == user)
            return slot;
    return 0;
}

void context_add_user(struct context *owner, struct context *user, enum access_reason reason)
{
    unsigned slot = context_user_slot(owner, user);

    if (!slot) {
        slot = context_user_slot(owner, NULL) ?: owner->user_slots;
        if (slot == COUNT_OF(owner->users)) {
            warn_once("more than %d contexts share memory; no longer pooling", MOST_PEERS);
            devices_stop_pooling();
            return;
        }
        owner->users[slot] = user;
        owner->reasons[slot] = 0;
        owner->user_slots += slot == owner->user_slots;
    }
    owner->reasons[slot] |= reason;
}

void context_remove_user(struct context *owner, const struct context *user)
{
    unsigned slot = context_user_slot(owner, user);

    if (slot)
        owner->users[slot] = NULL;
    settle_parked(owner);
}

CUcontext context_any_resident(const struct device *device)
{
    list_for_each (struct context, context, &device->context_list, link)
        if (!context->is_guest)
            return context->facts.handle;
    return NULL;
}

void context_delete(struct context *context)
{
    struct device *device = context->device;

    list_for_each (struct stream, stream, &context->streams, link) {
        stream->pins++;
        stream_retire(stream);
        stream_settle(stream, UINT64_MAX);
        stream_unpin(stream);
    }
    timeline_settle(&context->parked, UINT64_MAX);
    timeline_finish(&context->parked);
    ledger_drop_context(context);
    list_for_each (struct supply, supply, &device->supplies, link)
        if (supply->context == context)
            supply_abandon(supply);
    fence_drop(context->probe);
    fences_discard(context);
    map_clear(&context->default_streams);

    list_remove(&context->link);
    list_for_each (struct context, owner, &device->context_list, link)
        context_remove_user(owner, context);
    map_remove(&device->contexts, (uintptr_t)context->facts.handle);
    store_relaxed(&device->guests, device->guests - context->is_guest);
    depot_put(&device->context_records, context);
}
