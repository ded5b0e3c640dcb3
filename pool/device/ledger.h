/* A device's record of each live allocation, pooled or not. */
#ifndef POOL_DEVICE_LEDGER_H
#define POOL_DEVICE_LEDGER_H

#include "pool/device/device.h"

/* Takes an allocation off the books, and tells the observer. Its piece is the caller's to free. */
void ledger_remove(struct device *device, struct allocation *allocation, struct stream *stream);

/* The same, for one that can no longer be found by its address. */
void ledger_strike_out(struct device *device, struct allocation *allocation, struct stream *stream);

/* Enters an allocation that has just been made, and tells the observer. One that isn't pooled has
 * been charged already. The caller sets any context and piece. NULL if there is no room. */
struct allocation *ledger_add(struct device *device, const struct request *request,
                              enum memory_source source, struct stream *stream);

/* The allocation that starts at `address`, unless it is being freed; or NULL. */
static inline struct allocation *ledger_find(struct device *device, uintptr_t address)
{
    struct allocation *allocation = map_get(&device->allocations, address);

    return allocation && likely(!allocation->is_leaving) ? allocation : NULL;
}

/* As device_search, for a finder of allocations. */
FAST_PATH struct allocation *ledger_search(device_finder *find, const void *key)
{
    struct allocation *allocation;

    do
        allocation = device_search(find, key);
    while (allocation && device_outwait_ending(allocation->context));
    return allocation;
}

/* As a device_finder: the allocation that has this kind and address, among the handles. */
struct handle_key {
    uintptr_t address;
    enum memory_kind kind;
};

void *ledger_find_handle(struct device *device, const void *key);

/* Adds up the live bytes, and finds the libraries that hold the most. */
void ledger_survey(const struct device *device, struct shortage *shortage);

/* Removes the allocations that died with the context. */
void ledger_drop_context(struct context *context);

#endif
