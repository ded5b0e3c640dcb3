/* Primary contexts. A reset ends the context and leaves its count of users alone. */
#include "sim/driver/context.h"
#include "sim/driver/device.h"
#include "sim/driver/entry.h"

static struct context *primaries[MAX_DEVICES];

static CUresult find_primary(CUdevice device, struct context **context)
{
    TRY(device_check(device));
    if (!primaries[device])
        primaries[device] = context_new(device);
    *context = primaries[device];
    return CUDA_SUCCESS;
}

bool context_is_primary(const struct context *context)
{
    return context == primaries[context->device];
}

CUresult primary_retain(CUcontext *handle, CUdevice device)
{
    struct context *context;
    TRY(require(handle != NULL));
    TRY(find_primary(device, &context));
    if (!context->id)
        TRY(context_activate(context));
    context->users++;
    *handle = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult primary_release(CUdevice device)
{
    struct context *context;
    TRY(find_primary(device, &context));
    if (context->users == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->users == 0)
        context_deactivate(context);
    return CUDA_SUCCESS;
}

static CUresult reset(CUdevice device)
{
    struct context *context;
    TRY(find_primary(device, &context));
    context_deactivate(context);
    context->flags = 0;
    return CUDA_SUCCESS;
}

static CUresult set_flags(CUdevice device, unsigned flags)
{
    struct context *context;
    TRY(find_primary(device, &context));
    TRY(require(flags <= CU_CTX_FLAGS_MASK));
    context->flags = flags;
    return CUDA_SUCCESS;
}

static CUresult get_state(CUdevice device, unsigned *flags, int *active)
{
    struct context *context;
    TRY(find_primary(device, &context));
    TRY(ANSWER(flags, context->flags));
    return ANSWER(active, context->id != 0);
}

/* clang-format off */
EXPORT(cuDevicePrimaryCtxRetain, , 7000, primary_retain(handle, device),
    CUcontext *handle, CUdevice device)
EXPORT_V2(cuDevicePrimaryCtxRelease, 7000, 11000, primary_release(device), CUdevice device)
EXPORT_V2(cuDevicePrimaryCtxReset, 7000, 11000, reset(device), CUdevice device)
EXPORT_V2(cuDevicePrimaryCtxSetFlags, 7000, 11000, set_flags(device, flags),
    CUdevice device, unsigned flags)
EXPORT(cuDevicePrimaryCtxGetState, , 7000, get_state(device, flags, active),
    CUdevice device, unsigned *flags, int *active)
