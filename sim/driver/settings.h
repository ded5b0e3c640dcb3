/* The GPUSIM_ environment variables. */
#ifndef GPUSIM_SETTINGS_H
#define GPUSIM_SETTINGS_H

#include "sim/driver/common.h"

struct settings {
    size_t memory; /* Of each device, in whole pages. */
    int devices;
    uint64_t seed;
    bool verbose;
    bool virtual_memory;
    bool data; /* Whether device memory holds what is copied to it. */
};

/* All zero until settings_read. */
extern struct settings settings;

/* Fills `settings`. A bad value gets a line on standard error and CUDA_ERROR_INVALID_VALUE. */
CUresult settings_read(void);

/* The version that the driver claims, which programs may ask before they initialise it. */
CUresult settings_driver_version(int *version);

#endif
