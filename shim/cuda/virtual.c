/* Hooks on the program's own virtual memory. */
#include "shim/cuda/order.h"

EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                            const CUmemAllocationProp *properties, unsigned long long flags)
{
    return HOOK(cuMemCreate, (handle, size, properties, flags),
                ORDER(MEMORY_VIRTUAL, properties ? handle : NULL, size,
                      devices_allocate_on(request, order_device_at(&properties->location))));
}

EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return HOOK(cuMemRelease, (handle), devices_release_handle(handle, CALL));
}

EXPORT CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                         CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    return HOOK(cuMemMap, (address, size, offset, handle, flags),
                devices_map(address, size, handle, CALL));
}

EXPORT CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    return HOOK(cuMemUnmap, (address, size), devices_unmap(address, size, CALL));
}

EXPORT CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    return HOOK(cuMemRetainAllocationHandle, (handle, address),
                devices_retain_handle(handle, (uintptr_t)address, CALL));
}
