/* The contexts that the API has worked in, and whether each is still alive.
 *
 * Passing a context that has ended to the driver is undefined, so none is simply asked. Hooks
 * report each end. Without them, the device says whether its primary context is active, and any
 * other gets a witness: a byte of pinned memory, which ends with it. */
#ifndef POOL_DEVICE_IDENTITY_H
#define POOL_DEVICE_IDENTITY_H

#include "pool/device/context.h"

/* The id of a live context, or of the current one for NULL. It is never 0. */
CUresult identity_ask(CUcontext handle, unsigned long long *id);

/* Sets the id of the current context, whose other facts are known. No lock may be held. */
CUresult identity_enrol(struct context_facts *facts);

/* The selected contexts have ended. */
void identities_forget(context_filter *selects, const void *argument);

void identities_forget_all(void);

#endif
