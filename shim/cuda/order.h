/* The program's own allocating call, as a request that the pools can charge, retry and record. */
#ifndef SHIM_CUDA_ORDER_H
#define SHIM_CUDA_ORDER_H

#include "shim/cuda/caller.h"
#include "shim/cuda/hook.h"

struct order {
    struct call call;
    struct request request;
    const struct call *forward;
    void *answer; /* where the program wants the address or handle, which is a word either way */

    /* Where the driver says how long it made each of so many rows; or NULL. */
    const size_t *pitch;
    size_t rows;
};

/* Returns the order's request. */
struct request *order_prepare(struct order *order, const void *caller);

/* Gives the program its answer, if `result` is a success, and returns that. */
CUresult order_deliver(const struct order *order, CUresult result);

/* In a hook: the result of `serve`, in which `request` stands for the program's call. What an empty
 * request means is for the driver to say. More fields of the order may follow. */
#define ORDER(order_kind, order_answer, order_size, serve, ...)                       \
    ({                                                                                \
        struct order order = {.request.kind = (order_kind),                           \
                              .request.size = (order_size),                           \
                              .forward = CALL,                                        \
                              .answer = (order_answer),                               \
                              __VA_ARGS__};                                           \
        struct request *request = order_prepare(&order, __builtin_return_address(0)); \
        order.answer && request->size ? order_deliver(&order, serve) : CALL_NOW();    \
    })

/* The device that pays for memory at `location`. */
CUdevice order_device_at(const CUmemLocation *location);

#endif
