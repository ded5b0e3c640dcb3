/* The device pools over the simulated driver, with no interposing in between. */
#ifndef TESTS_UNIT_DEVICES_H
#define TESTS_UNIT_DEVICES_H

#include "pool/device/devices.h"

#include "base/size.h"
#include "sim/gpusim.h"
#include "tests/unit/unit.h"

#define require_success(call) require((call) == CUDA_SUCCESS)

/* What the observer has been told, summed over the devices. */
extern struct observed {
    size_t live, reserved, peak_reserved;
    unsigned chunks_added, failures;
} observed;

/* Starts the pools, in the primary context of device 0. `settings` are NAME=value, for the library
 * or the simulator, separated by spaces. */
void start_devices(const char *settings);

/* `stream` is NULL for a synchronous allocation. */
CUresult try_allocate(uintptr_t *address, size_t size, CUstream stream);
uintptr_t allocate(size_t size, CUstream stream);

CUstream create_stream(void);
CUresult synchronize_stream(CUstream stream);
CUresult destroy_stream(CUstream stream);
CUresult synchronize_context(void);

#endif
