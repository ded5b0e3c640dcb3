/* Each place's own memory: whole allocations, within the process's limits and in its trace. */
#ifndef API_PLACES_H
#define API_PLACES_H

#include "api/habitat.h"
#include "api/resource.h"
#include "pool/device/devices.h"

/* These three are about the place of the errand's resource. */
gpupool_status place_allocate(const struct errand *errand, size_t size, void **chunk);
gpupool_status place_free(const struct errand *errand, void *chunk);

/* How much more could be had there, once what is idle had gone back. */
gpupool_status place_room(const struct errand *errand, size_t *room);

/* GPUPOOL_LIMIT, in bytes; SIZE_MAX for none. */
gpupool_status place_limit(CUdevice device, size_t *limit);

/* The failure of a request for `size` bytes. */
gpupool_status place_refuse(gpupool_place place, size_t size);

/* The result of `call` to the device pools. The rest is as for devices_notice_changes. */
#define WITH_DEVICES(device, stream, stream_id, call)                                          \
    ({                                                                                         \
        habitat_enter();                                                                       \
        CUresult devices_result = devices_notice_changes(device, stream, stream_id) ?: (call); \
        habitat_leave();                                                                       \
        devices_result;                                                                        \
    })

#endif
