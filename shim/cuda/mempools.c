/* Hooks on the driver's memory pools. */
#include "shim/cuda/order.h"

/* In a hook whose call sets `*pool`, which is on `device` if the call succeeds. */
#define NOTE(pool, device)                         \
    ({                                             \
        CUresult result = CALL_NOW();              \
        if (result == CUDA_SUCCESS)                \
            devices_note_mempool(*(pool), device); \
        result;                                    \
    })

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

EXPORT CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    return HOOK(cuMemPoolCreate, (pool, properties),
                NOTE(pool, order_device_at(&properties->location)));
}

EXPORT CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    return HOOK(cuDeviceGetDefaultMemPool, (pool, device), NOTE(pool, device));
}

EXPORT CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    return HOOK(cuDeviceGetMemPool, (pool, device), NOTE(pool, device));
}

EXPORT CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                       CUmemAllocationType type)
{
    return HOOK(cuMemGetDefaultMemPool, (pool, location, type),
                NOTE(pool, order_device_at(location)));
}

EXPORT CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type)
{
    return HOOK(cuMemGetMemPool, (pool, location, type), NOTE(pool, order_device_at(location)));
}

EXPORT CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    return HOOK(cuMemPoolGetAttribute, (pool, attribute, value),
                devices_get_mempool_attribute(pool, attribute, value, CALL));
}

EXPORT CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    return HOOK(cuMemPoolSetAttribute, (pool, attribute, value),
                devices_set_mempool_attribute(pool, attribute, CALL));
}

EXPORT CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *changes, size_t count)
{
    return HOOK(cuMemPoolSetAccess, (pool, changes, count),
                devices_set_mempool_access(pool, changes, count, CALL));
}

EXPORT CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    return HOOK(cuMemPoolTrimTo, (pool, keep), devices_trim_mempool(pool, keep, CALL));
}
