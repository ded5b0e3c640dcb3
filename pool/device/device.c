#include "pool/device/device.h"

#include <string.h>

#include "pool/device/blocking.h"
#include "pool/device/capture.h"
#include "pool/device/identity.h"
#include "pool/device/ipc.h"
#include "pool/device/lifetime.h"
#include "pool/device/mappings.h"
#include "pool/device/mempool.h"
#include "pool/device/range.h"
#include "pool/device/supply.h"

struct devices devices;
__thread struct device *device_hint;

static struct lock creation_lock;
static struct sizing_options pinned_sizing = {.limit.bytes = LIMIT_NONE};

void devices_start(const struct driver *driver, const struct options *options,
                   const struct observer *observer)
{
    devices.driver = driver;
    devices.options = options;
    devices.observer = observer;
    devices.served = options->served;

    devices.mempool_version = 1;
    pinned_sizing.keep = options->device.keep;
    devices.stopwatch = stopwatch_start();
}

void devices_stop_pooling(void)
{
    store_relaxed(&devices.served, 0);
}

void devices_forget(void)
{
    memset(devices.all, 0, sizeof(devices.all));
    devices.slots = 0;
    device_hint = NULL;
    creation_lock = (struct lock){0};
    blocking_forget_all();
    capture_forget_all();
    identities_forget_all();
    lifetime_forget_all();
    mempools_forget_all();
    mappings_forget_all();
    exports_forget_all();
    imports_forget_all();
}

static struct device *new_device(CUdevice ordinal, size_t total)
{
    struct device *device = meta_map(sizeof(*device));

    if (!device)
        return NULL;
    device->ordinal = ordinal;
    device->total = total;
    device->sizing = ordinal == PINNED_DEVICE ? &pinned_sizing : &devices.options->device;
    device->has_arenas = sizing_is_set(device->sizing);
    device->limit = limit_bytes(device->sizing->limit, total);
    device->allocation_records.record_size = sizeof(struct allocation);
    device->context_records.record_size = sizeof(struct context);
    device->stream_records.record_size = sizeof(struct stream);
    device->fence_records.record_size = sizeof(struct fence);
    list_init(&device->context_list);
    list_init(&device->supplies);
    supply_init(&device->async, device, NULL);
    if (devices.options->backing == BACKING_VMM && ordinal != PINNED_DEVICE &&
        (devices.options->served & (SERVE_DEVICE | SERVE_ASYNC)))
        range_start(device);
    return device;
}

CUresult device_get(CUdevice ordinal, struct device **device)
{
    size_t total = SIZE_MAX;
    int slot = SLOT_OF(ordinal);

    *device = device_if_used(ordinal);
    if (*device)
        return CUDA_SUCCESS;
    if (ordinal != PINNED_DEVICE)
        TRY(ASK(DRIVER(cuDeviceTotalMem_v2)(&total, ordinal)));
    if (slot < 0 || slot >= DEVICE_SLOTS) {
        warn_once("device %d is beyond the %d that gpupool can serve", ordinal, MOST_DEVICES);
        return CUDA_ERROR_INVALID_DEVICE;
    }

    lock_acquire(&creation_lock);
    if (!devices.all[slot])
        store_release(&devices.all[slot], new_device(ordinal, total));
    if (slot >= devices.slots)
        store_release(&devices.slots, slot + 1);
    *device = devices.all[slot];
    lock_release(&creation_lock);
    return *device ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

__attribute__((noinline)) void *device_search_all(device_finder *find, const void *key)
{
    for_each_device (device) {
        lock_acquire(&device->lock);
        void *found = find(device, key);
        if (found) {
            device_hint = device;
            return found;
        }
        lock_release(&device->lock);
    }
    return NULL;
}

struct relaxation relax(void)
{
    struct relaxation relaxation = {.before = CU_STREAM_CAPTURE_MODE_RELAXED};

    relaxation.is_on = INSIST(DRIVER(cuThreadExchangeStreamCaptureMode)(&relaxation.before));
    return relaxation;
}

void stop_relaxing(struct relaxation relaxation)
{
    if (relaxation.is_on)
        (void)INSIST(DRIVER(cuThreadExchangeStreamCaptureMode)(&relaxation.before));
}

struct relaxation visit_begin(struct device *device)
{
    return UNLOCKED(device, (gate_enter(&device->gate), relax()));
}

void visit_end(struct device *device, struct relaxation relaxation)
{
    gate_leave(&device->gate);
    lock_release(&device->lock);
    stop_relaxing(relaxation);
    lock_acquire(&device->lock);
}
