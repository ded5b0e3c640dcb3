/* Hooks on the driver's memory pools. */
#include "shim/cuda/hook.h"

static CUresult change(const struct call *call)
{
    CUresult result = call->make(call);

    devices_note_mempool_change();
    return result;
}

EXPORT CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    return HOOK(cuDeviceSetMemPool, (device, pool), change(CALL));
}

EXPORT CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type,
                                CUmemoryPool pool)
{
    return HOOK(cuMemSetMemPool, (location, type, pool), change(CALL));
}

EXPORT CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return HOOK(cuMemPoolDestroy, (pool), change(CALL));
}

EXPORT CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    return HOOK(cuMemPoolSetAttribute, (pool, attribute, value), change(CALL));
}
