/* A count of bytes with its high-water mark, as pools and graphs report them. */
#ifndef GPUSIM_GAUGE_H
#define GPUSIM_GAUGE_H

#include "sim/driver/device.h"

struct gauge {
    uint64_t current;
    uint64_t high;
};

static inline void gauge_set(struct gauge *gauge, uint64_t bytes)
{
    gauge->current = bytes;
    if (gauge->high < bytes)
        gauge->high = bytes;
}

/* The API's way to reset a mark is to set it to zero. */
static inline CUresult gauge_reset_high(struct gauge *gauge, const uint64_t *value)
{
    TRY(require(value && *value == 0));
    gauge->high = gauge->current;
    return CUDA_SUCCESS;
}

/* Raises a gauge of the pages held on `device` until it covers `bytes`. */
static inline CUresult gauge_grow(struct gauge *gauge, CUdevice device, uint64_t bytes)
{
    /* A charge may trim this very gauge, which then needs a second one. */
    for (int charges = 0; gauge->current < bytes; charges++) {
        if (charges == 2)
            return CUDA_ERROR_OUT_OF_MEMORY;
        uint64_t more = round_up(bytes - gauge->current, DEVICE_PAGE);
        TRY(device_charge(device, more));
        gauge_set(gauge, gauge->current + more);
    }
    return CUDA_SUCCESS;
}

/* Gives back the pages that are not needed to cover `bytes`. */
static inline void gauge_shrink(struct gauge *gauge, CUdevice device, uint64_t bytes)
{
    if (bytes < gauge->current) {
        uint64_t kept = round_up(bytes, DEVICE_PAGE);
        device_refund(device, gauge->current - kept);
        gauge->current = kept;
    }
}

#endif
