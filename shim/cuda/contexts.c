/* Hooks that keep what the pools know of contexts true. */
#include "shim/cuda/hook.h"

EXPORT CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
    return HOOK(cuCtxCreate, (context, flags, device),
                devices_create_context(device, context, CALL));
}

EXPORT CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    return HOOK(cuCtxCreate_v2, (context, flags, device),
                devices_create_context(device, context, CALL));
}

EXPORT CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinity, int count,
                               unsigned flags, CUdevice device)
{
    return HOOK(cuCtxCreate_v3, (context, affinity, count, flags, device),
                devices_create_context(device, context, CALL));
}

EXPORT CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                               CUdevice device)
{
    return HOOK(cuCtxCreate_v4, (context, parameters, flags, device),
                devices_create_context(device, context, CALL));
}

EXPORT CUresult cuCtxSynchronize(void)
{
    return HOOK(cuCtxSynchronize, (0), devices_synchronize_context(NULL, CALL));
}

EXPORT CUresult cuCtxSynchronize_v2(CUcontext context)
{
    return HOOK(cuCtxSynchronize_v2, (context), devices_synchronize_context(context, CALL));
}

EXPORT CUresult cuCtxDestroy(CUcontext context)
{
    return HOOK(cuCtxDestroy, (context), devices_destroy_context(context, CALL));
}

EXPORT CUresult cuCtxDestroy_v2(CUcontext context)
{
    return HOOK(cuCtxDestroy_v2, (context), devices_destroy_context(context, CALL));
}

EXPORT CUresult cuCtxDetach(CUcontext context)
{
    return HOOK(cuCtxDetach, (context), devices_detach_context(context, CALL));
}

EXPORT CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    return HOOK(cuGreenCtxDestroy, (green), devices_destroy_green_context(green, CALL));
}

EXPORT CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned flags)
{
    return HOOK(cuCtxEnablePeerAccess, (owner, flags), devices_enable_peer(owner, CALL));
}

EXPORT CUresult cuCtxDisablePeerAccess(CUcontext owner)
{
    return HOOK(cuCtxDisablePeerAccess, (owner), devices_disable_peer(owner, CALL));
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    return HOOK(cuDevicePrimaryCtxRetain, (context, device),
                devices_retain_primary(device, context, CALL));
}

EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return HOOK(cuDevicePrimaryCtxRelease, (device), devices_release_primary(device, CALL));
}

EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return HOOK(cuDevicePrimaryCtxRelease_v2, (device), devices_release_primary(device, CALL));
}

EXPORT CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return HOOK(cuDevicePrimaryCtxReset, (device), devices_reset_primary(device, CALL));
}

EXPORT CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return HOOK(cuDevicePrimaryCtxReset_v2, (device), devices_reset_primary(device, CALL));
}
