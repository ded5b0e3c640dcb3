/* Which contexts have a stream in a capture. Waiting for such a context, or asking about its
 * streams, would break the capture. The answer errs on the side of yes: a context that has been in
 * one capture counts until none is left in the process. */
#ifndef POOL_DEVICE_CAPTURE_H
#define POOL_DEVICE_CAPTURE_H

#include "pool/device/stream.h"

extern unsigned captures_underway;

static inline bool capture_is_underway(void)
{
    return unlikely(load_acquire(&captures_underway));
}

bool capture_search(const struct context_facts *context);

/* A "no" that is heard inside a device's gate holds until the thread leaves. */
static inline bool capture_involves(const struct context_facts *context)
{
    return capture_is_underway() && capture_search(context);
}

/* True unless work queued on `stream` now would simply run. No lock may be held. */
bool capture_affects(CUstream stream);

/* The same, but asks the driver only if there may be a capture. */
static inline bool capture_takes_in(CUstream stream)
{
    return (capture_is_underway() || unlikely(devices.is_unwatched)) && capture_affects(stream);
}

/* The stream or context has been destroyed, and any capture that began there with it. */
void capture_forget_stream(CUstream stream);
void capture_forget_context(CUcontext context);

void capture_forget_all(void);

#endif
