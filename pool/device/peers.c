/* Peer access: whose work a synchronous free must wait for, besides its own context's. */
#include "pool/device/context.h"

/* Returns with the owner's device locked. */
static CUresult lock_both(CUcontext owner_handle, struct context **owner, struct context **user)
{
    CUcontext current;

    TRY(context_current(&current));
    TRY(context_lock(owner_handle, owner));

    struct device *device = (*owner)->device;
    lock_release(&device->lock);
    TRY(context_introduce(current, device, user));
    *owner = context_find(device, owner_handle);
    if (*owner)
        return CUDA_SUCCESS;
    lock_release(&device->lock);
    return CUDA_ERROR_INVALID_CONTEXT;
}

static void add_user(struct context *owner, struct context *user)
{
    unsigned slot = 0;

    while (slot < owner->user_slots && owner->users[slot])
        slot++;
    if (slot == COUNT_OF(owner->users)) {
        warn_once("a context has more than %d peers; no longer pooling", MOST_PEERS);
        devices_stop_pooling();
        return;
    }
    owner->users[slot] = user;
    owner->user_slots += slot == owner->user_slots;
}

/* The records are made first: access that we failed to note would let a block be reused early. */
static CUresult change_access(CUcontext owner_handle, const struct call *call, bool is_granted)
{
    struct context *owner, *user;

    if (!owner_handle)
        return call->make(call);
    TRY(lock_both(owner_handle, &owner, &user));

    struct device *device = owner->device;
    uint64_t owner_id = owner->parked.id, user_id = user->parked.id;
    CUresult result = UNLOCKED(device, call->make(call));
    if (result == CUDA_SUCCESS && owner->parked.id == owner_id && user->parked.id == user_id) {
        context_remove_user(owner, user);
        if (is_granted)
            add_user(owner, user);
    }
    lock_release(&device->lock);
    return result;
}

CUresult devices_enable_peer(CUcontext owner, const struct call *call)
{
    return change_access(owner, call, true);
}

CUresult devices_disable_peer(CUcontext owner, const struct call *call)
{
    return change_access(owner, call, false);
}
