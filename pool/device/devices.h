/* The device pools: what their owner calls, and what they tell it.
 *
 * Each function stands for a call of the driver's, keeps that call's guarantees, and returns its
 * codes. All are safe from any thread. A stream is never NULL here: the default ones go by their
 * explicit handles. The driver must not call back into them. */
#ifndef POOL_DEVICE_DEVICES_H
#define POOL_DEVICE_DEVICES_H

#include "base/options.h"
#include "pool/device/driver.h"

#define MOST_DEVICES 64

enum memory_kind {
    MEMORY_SYNC,
    MEMORY_ASYNC,
};

enum memory_source {
    SOURCE_POOLED,
    SOURCE_DIRECT,    /* the driver, because it is too large for the pool */
    SOURCE_FORWARDED, /* the driver, because the pool doesn't serve such calls */
};

/* An allocation, as the program sees it. */
struct extent {
    uintptr_t address;
    size_t size;
    enum memory_kind kind;
    enum memory_source source;
};

/* Who asks for memory. */
struct origin {
    const char *library; /* lasts for ever */
    uint32_t site;       /* for the observer */
    enum origin_role {
        ORIGIN_ORDINARY,
        ORIGIN_CACHE,    /* a framework's own allocator: its segments are packed already */
        ORIGIN_BYPASSED, /* needs allocations that are the driver's own */
    } role;
};

struct request {
    enum memory_kind kind;
    size_t size;
    CUstream stream; /* NULL unless the kind is stream-ordered */
    struct origin origin;
    uintptr_t address; /* the answer */
};

/* The state of a device when it refused a request. */
struct shortage {
    const struct request *request;
    size_t largest_free, driver_free, limit;
};

/* Told of each event under the lock of its device, so in the order in which they took effect.
 * `stream` is what open_stream returned, or NULL. */
struct observer {
    void *(*open_stream)(int device, CUstream handle);
    void (*close_stream)(int device, void *stream);

    /* Returns a tag, which comes back with the free. */
    uint32_t (*allocate)(int device, void *stream, const struct extent *extent, uint32_t site);
    void (*free)(int device, void *stream, const struct extent *extent, uint32_t tag);

    void (*grow)(int device, uintptr_t address, size_t size);
    void (*release)(int device, uintptr_t address, size_t size);
    void (*stall)(int device, uint64_t nanoseconds);
    void (*fail)(int device, void *stream, const struct shortage *shortage);
};

/* Comes before any other call, and calls no driver. The arguments must last. */
void devices_start(const struct driver *driver, const struct options *options,
                   const struct observer *observer);

/* From now on, every allocation is forwarded. */
void devices_stop_pooling(void);

/* In a forked child: forgets all memory without freeing it, whatever other threads were doing. */
void devices_forget(void);

/* The size is not 0. */
CUresult devices_allocate(struct request *request);

/* Either takes any pointer that the driver's would. `stream` is NULL for cuMemFree. */
CUresult devices_free(uintptr_t address, CUstream stream);

/* The program's own call to the driver, made at the right moment by a function below. */
struct call {
    CUresult (*make)(const struct call *call);
};

/* `call` waits for a stream, or for a context; NULL is the current one. */
CUresult devices_synchronize_stream(CUstream stream, const struct call *call);
CUresult devices_synchronize_context(CUcontext context, const struct call *call);
CUresult devices_synchronize_event(const struct call *call);

CUresult devices_destroy_stream(CUstream stream, const struct call *call);

CUresult devices_destroy_context(CUcontext context, const struct call *call);
CUresult devices_detach_context(CUcontext context, const struct call *call);
CUresult devices_destroy_green_context(CUgreenCtx green, const struct call *call);

/* `call` sets `*context`. */
CUresult devices_retain_primary(CUdevice device, const CUcontext *context, const struct call *call);
CUresult devices_release_primary(CUdevice device, const struct call *call);
CUresult devices_reset_primary(CUdevice device, const struct call *call);

/* `call` gives the current context access to the memory of `owner`, or takes it away. */
CUresult devices_enable_peer(CUcontext owner, const struct call *call);
CUresult devices_disable_peer(CUcontext owner, const struct call *call);

CUresult devices_begin_capture(CUstream stream, const struct call *call);
CUresult devices_end_capture(CUstream stream, const struct call *call);

/* `call` makes `stream` wait for an event, which is how a stream joins a capture. */
CUresult devices_wait_for_event(CUstream stream, const struct call *call);

/* A call has changed which memory pool is current on some device, or a pool's attributes. */
void devices_note_mempool_change(void);

/* A pooled block, and where it lies. */
struct placement {
    struct extent block;
    uintptr_t chunk_address;
    size_t chunk_size;
};

enum whereabouts {
    OUTSIDE_POOLS,
    IN_LIVE_BLOCK,
    IN_FREE_MEMORY,
};

/* Fills in `placement` if `address` is in a live block. */
enum whereabouts devices_locate(uintptr_t address, struct placement *placement);

/* The bytes in a device's pools. */
struct device_usage {
    size_t used, reserved; /* in live pooled blocks, and in chunks */
    size_t direct;         /* in the driver's own allocations */
    size_t largest_pooled; /* of the current context's pool; 0 until that starts */
};

struct device_usage devices_usage(CUdevice device);

/* Gives back the device's idle chunks, waiting for pending frees. Returns how many bytes went. */
size_t devices_release_idle(CUdevice device);

/* Walks every pool. Returns NULL, or the first broken invariant in words. */
const char *devices_check(void);

#endif
