#include "shim/cuda/order.h"

#include <string.h>

static CUresult place(const struct call *call)
{
    struct order *order = (struct order *)call;
    CUresult result = order->forward->make(order->forward);

    if (result == CUDA_SUCCESS) {
        memcpy(&order->request.address, order->answer, sizeof(uintptr_t));
        if (order->pitch)
            order->request.size = *order->pitch * order->rows;
    }
    return result;
}

struct request *order_prepare(struct order *order, const void *caller)
{
    order->call.make = place;
    order->request.call = &order->call;
    order->request.origin = caller_origin(caller, order->request.kind);
    return &order->request;
}

CUresult order_deliver(const struct order *order, CUresult result)
{
    if (result == CUDA_SUCCESS)
        memcpy(order->answer, &order->request.address, sizeof(uintptr_t));
    return result;
}

CUdevice order_device_at(const CUmemLocation *location)
{
    if (location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return PINNED_DEVICE;
    return location->id >= 0 ? location->id : NO_DEVICE;
}
