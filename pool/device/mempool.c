#include "pool/device/mempool.h"

void devices_note_mempool_change(void)
{
    __atomic_add_fetch(&devices.mempool_version, 1, __ATOMIC_RELEASE);
}

static bool allows(CUmemoryPool handle, CUmemPool_attribute flag)
{
    int is_allowed = 1;

    (void)INSIST(DRIVER(cuMemPoolGetAttribute)(handle, flag, &is_allowed));
    return is_allowed;
}

/* On a device without memory pools, the driver gets the calls, and refuses them in its own way. */
static struct mempool ask(CUdevice ordinal)
{
    struct mempool mempool = {.version = load_acquire(&devices.mempool_version)};
    CUmemoryPool handle, current;
    cuuint64_t threshold = 0;

    if (!DRIVER(cuDeviceGetDefaultMemPool) ||
        !INSIST(DRIVER(cuDeviceGetDefaultMemPool)(&handle, ordinal)) ||
        !INSIST(DRIVER(cuDeviceGetMemPool)(&current, ordinal)))
        return mempool;

    (void)INSIST(
        DRIVER(cuMemPoolGetAttribute)(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    mempool.handle = handle;
    mempool.is_current = current == handle;
    mempool.may_poll = allows(handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC);
    mempool.may_wait = allows(handle, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES);
    mempool.threshold = threshold;
    return mempool;
}

void mempool_refresh(struct device *device)
{
    struct mempool mempool = UNLOCKED(device, ask(device->ordinal));

    if (mempool.version > device->mempool.version)
        device->mempool = mempool;
}
