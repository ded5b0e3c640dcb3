/* Records of contexts, and finding out how far all of a context's work has got. */
#ifndef POOL_DEVICE_CONTEXT_H
#define POOL_DEVICE_CONTEXT_H

#include "pool/device/fence.h"

/* These four call the driver, so no lock may be held. */

/* Fails, as the driver's calls do, if there is no current context. */
static inline CUresult context_current(CUcontext *handle)
{
    TRY(ASK(DRIVER(cuCtxGetCurrent)(handle)));
    return likely(*handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult context_ask(CUcontext handle, struct context_facts *facts);

/* Makes `handle` current, unless it is already. */
CUresult context_push(CUcontext handle, bool *was_pushed);
void context_pop(bool was_pushed);

/* The result of `call`, made with the context `handle` current. */
#define IN_CONTEXT(handle, call)                                     \
    ({                                                               \
        bool was_pushed;                                             \
        CUresult context_result = context_push(handle, &was_pushed); \
        if (context_result == CUDA_SUCCESS) {                        \
            context_result = (call);                                 \
            context_pop(was_pushed);                                 \
        }                                                            \
        context_result;                                              \
    })

static inline struct context *context_find(struct device *device, CUcontext handle)
{
    struct context *context = map_get(&device->contexts, (uintptr_t)handle);

    return context && likely(!context->is_ending) ? context : NULL;
}

/* Finds or makes a record in `host`, or if that is NULL in the context's own device, and returns
 * with that device locked. No lock may be held. */
CUresult context_introduce(CUcontext handle, struct device *host, struct context **context);

static inline void *context_find_resident(struct device *device, const void *handle)
{
    struct context *context = context_find(device, (CUcontext)handle);

    return context && likely(!context->is_guest) ? context : NULL;
}

/* As context_introduce with no host, but calls no driver if the context is known. */
FAST_PATH CUresult context_lock(CUcontext handle, struct context **context)
{
    *context = device_search(context_find_resident, handle);
    return likely(*context) ? CUDA_SUCCESS : context_introduce(handle, NULL, context);
}

/* As context_introduce with a host, likewise. */
CUresult context_lock_in(struct device *host, CUcontext handle, struct context **context);

/* All of the context's work from before `ticket` is over: settles what waited for that. */
void context_settle(struct context *context, uint64_t ticket);

/* Settles as much of the context's work as is over, and returns true if all of it is. Does nothing
 * during a capture there. Only asking needs a visit; unlocks. */
bool context_catch_up(struct context *context, enum patience patience);

/* The same, for each context that can reach the memory of `owner`. */
bool context_catch_up_users(struct context *owner, enum patience patience);

/* True if a context that can reach the memory of `owner` may be capturing. */
bool context_has_capturing_user(const struct context *owner);

/* Waits for every context that can reach the memory of `owner`, which may end meanwhile. Returns
 * CUDA_ERROR_NOT_READY if a capture forbids it. Needs no visit; unlocks. */
CUresult context_synchronize_users(struct context *owner, CUcontext current);

typedef bool context_filter(const struct context_facts *facts, const void *argument);

/* Returns when none of the selected contexts has waiters. They must be ending or capturing, so that
 * no more come. Unlocks. */
void contexts_outwait(struct device *device, context_filter *selects, const void *argument);

/* Who else can reach the memory of `owner`. The slot of one that can't is 0. */
unsigned context_user_slot(const struct context *owner, const struct context *user);
void context_add_user(struct context *owner, struct context *user, enum access_reason reason);
void context_remove_user(struct context *owner, const struct context *user);

/* A context of the device's own, or NULL. */
CUcontext context_any_resident(const struct device *device);

/* The context has ended: drops its record, and all that died with it. The gate is closed. */
void context_delete(struct context *context);

#endif
