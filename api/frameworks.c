/* Neither framework takes a status, so a free that fails costs a warning, and its block stays. */
#include "api/frameworks.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "api/blocks.h"
#include "api/pools.h"
#include "base/lock.h"
#include "base/message.h"
#include "pool/device/devices.h"

/* A stream that a tensor is in use on until it is freed. PyTorch never destroys one. */
struct user {
    struct user *next;
    CUstream stream;
};

struct tensor {
    struct tensor *next;
    void *block;
    int device;
    CUstream stream;
    struct user *users;
};

static struct tensors {
    struct lock lock;
    struct map users;         /* by block */
    struct tensor *postponed; /* frees that a capture barred; may be read without the lock */
} tensors;

void frameworks_forget(void)
{
    tensors = (struct tensors){0};
}

static CUstream or_legacy(CUstream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

static gpupool_status allocate(size_t size, int device, CUstream stream, void **block,
                               const void *caller)
{
    gpupool_pool *pool;

    REQUIRE(device >= 0, "%d is not a device", device);
    PASS(pools_default(device, &pool));
    return block_allocate(pool, size, (struct wishes){0}, stream, block, caller);
}

static gpupool_status free_tensor(const struct tensor *tensor)
{
    gpupool_pool *pool;

    REQUIRE(tensor->device >= 0, "%d is not a device", tensor->device);
    PASS(pools_default(tensor->device, &pool));
    for (const struct user *user = tensor->users; user; user = user->next)
        if (user->stream != tensor->stream)
            PASS(block_record_use(pool, tensor->block, user->stream));
    return block_free(pool, tensor->block, tensor->stream, NULL);
}

static bool postpone(const struct tensor *tensor)
{
    struct tensor *copy = malloc(sizeof(*copy));

    if (!copy)
        return false;
    *copy = *tensor;
    lock_acquire(&tensors.lock);
    copy->next = tensors.postponed;
    store_relaxed(&tensors.postponed, copy);
    lock_release(&tensors.lock);
    return true;
}

/* At exit, a framework frees its tensors after the driver has shut down. */
static void let_go(const struct tensor *tensor)
{
    gpupool_status status = free_tensor(tensor);
    CUcontext context;

    if (status == GPUPOOL_UNSUPPORTED && postpone(tensor))
        return;
    if (status != GPUPOOL_OK && (status != GPUPOOL_DRIVER_ERROR ||
                                 cuda.cuCtxGetCurrent(&context) != CUDA_ERROR_DEINITIALIZED))
        warn_once("can't free the block at %p: %s", tensor->block, status_explanation());
    for (struct user *user = tensor->users, *next; user; user = next) {
        next = user->next;
        free(user);
    }
}

static void retry_postponed(void)
{
    if (likely(!load_relaxed(&tensors.postponed)))
        return;

    lock_acquire(&tensors.lock);
    struct tensor *tensor = tensors.postponed;
    store_relaxed(&tensors.postponed, NULL);
    lock_release(&tensors.lock);
    for (struct tensor *next; tensor; tensor = next) {
        next = tensor->next;
        let_go(tensor);
        free(tensor);
    }
}

/* PyTorch would take NULL for a tensor's address, and programs look for these words in the error.
 * The exception passes through our callers, which by now hold nothing. */
static void throw_failure(gpupool_status status)
{
    void *runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void (*throw_runtime_error)(const char *) =
        runtime ? dlsym(runtime, "_ZSt21__throw_runtime_errorPKc") : NULL;

    status_explain("%sgpupool: %s", status == GPUPOOL_OUT_OF_MEMORY ? "CUDA out of memory. " : "",
                   status_explanation());
    if (throw_runtime_error)
        throw_runtime_error(status_explanation());
}

void *torch_allocate(size_t size, int device, CUstream stream, const void *caller)
{
    void *block = NULL;

    retry_postponed();

    gpupool_status status = allocate(size, device, or_legacy(stream), &block, caller);
    if (status != GPUPOOL_OK)
        throw_failure(status);
    return block;
}

void torch_free(void *block, int device, CUstream stream)
{
    struct tensor tensor = {.block = block, .device = device, .stream = or_legacy(stream)};

    if (!block)
        return;
    lock_acquire(&tensors.lock);
    tensor.users = map_remove(&tensors.users, (uintptr_t)block);
    lock_release(&tensors.lock);
    let_go(&tensor);
}

static bool add_user(void *block, CUstream stream)
{
    struct map_entry *entry = map_claim(&tensors.users, (uintptr_t)block);
    struct user *user = entry ? entry->value : NULL;

    while (user && user->stream != stream)
        user = user->next;
    if (entry && !user && (user = malloc(sizeof(*user)))) {
        *user = (struct user){entry->value, stream};
        entry->value = user;
    }
    return user != NULL;
}

void torch_record_stream(void *block, CUstream stream)
{
    if (!block)
        return;
    lock_acquire(&tensors.lock);
    if (!add_user(block, or_legacy(stream)))
        warn_once("no host memory to record a tensor's stream: it may be reused too early");
    lock_release(&tensors.lock);
}

void torch_empty_cache(void)
{
    gpupool_pool *pool;

    retry_postponed();
    for (int device = 0; device < MOST_DEVICES; device++)
        if (devices_count_allocations(device) && pools_default(device, &pool) == GPUPOOL_OK)
            pools_release(pool, NULL, NULL, NULL);
}

void *cupy_allocate(size_t size, int device, const void *caller)
{
    void *block = NULL;

    retry_postponed();
    allocate(size, device, NULL, &block, caller);
    return block;
}

void cupy_free(void *block, int device)
{
    if (block)
        let_go(&(struct tensor){.block = block, .device = device});
}
