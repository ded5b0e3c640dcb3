/* What each call that an allocator makes does during a capture, and whether it waits for a kernel.
 */
#include <pthread.h>
#include <stdio.h>

#include "tests/probe/probe.h"

#define PAGE (2 * MIB)

/* What the calls work on. All of it is made, and idle, before the capture or the kernel begins. */
static CUcontext context;
static CUstream stream;
static CUevent event;
static CUmemoryPool pool;
static CUdeviceptr block, async_block, unmapped, inaccessible, mapped;
static CUmemGenericAllocationHandle spare_handle;

#define OUT(type) (&(type){0})

/* clang-format off */
#define STREAM_CALLS(X)                                                                    \
    X(cuStreamIsCapturing, cuStreamIsCapturing(stream, OUT(CUstreamCaptureStatus)))        \
    X(cuStreamGetId, cuStreamGetId(stream, OUT(unsigned long long)))                       \
    X(cuStreamGetDevice, cuStreamGetDevice(stream, OUT(CUdevice)))                         \
    X(cuStreamGetFlags, cuStreamGetFlags(stream, OUT(unsigned)))                           \
    X(cuStreamGetCtx, cuStreamGetCtx(stream, OUT(CUcontext)))                              \
    X(cuStreamGetCtx_v2, cuStreamGetCtx_v2(stream, OUT(CUcontext), OUT(CUgreenCtx)))       \
    X(cuStreamGetGreenCtx, cuStreamGetGreenCtx(stream, OUT(CUgreenCtx)))                   \
    X(cuStreamQuery, cuStreamQuery(stream))                                                \
    X(cuStreamSynchronize, cuStreamSynchronize(stream))                                    \
    X(cuEventRecord, cuEventRecord(event, stream))                                         \
    X(cuStreamWaitEvent, cuStreamWaitEvent(stream, event, 0))                              \
    X(cuMemAllocAsync, cuMemAllocAsync(OUT(CUdeviceptr), 64 * MIB, stream))                \
    X(cuMemFreeAsync, cuMemFreeAsync(async_block, stream))

#define OTHER_CALLS(X)                                                                     \
    X(cuMemAlloc, cuMemAlloc(OUT(CUdeviceptr), PAGE))                                      \
    X(cuMemFree, cuMemFree(block))                                                         \
    X(cuMemFree_of_async_block, cuMemFree(async_block))                                    \
    X(cuMemGetInfo, cuMemGetInfo(OUT(size_t), OUT(size_t)))                                \
    X(cuMemPoolGetAttribute,                                                               \
      cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, OUT(cuuint64_t)))  \
    X(cuMemPoolSetAttribute,                                                               \
      cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, OUT(cuuint64_t)))     \
    X(cuMemPoolTrimTo, cuMemPoolTrimTo(pool, 0))                                           \
    X(cuDeviceGetMemPool, cuDeviceGetMemPool(OUT(CUmemoryPool), 0))                        \
    X(cuEventQuery, cuEventQuery(event))                                                   \
    X(cuEventSynchronize, cuEventSynchronize(event))                                       \
    X(cuCtxGetId, cuCtxGetId(context, OUT(unsigned long long)))                            \
    X(cuCtxRecordEvent, cuCtxRecordEvent(context, event))                                  \
    X(cuCtxSynchronize, cuCtxSynchronize())                                                \
    X(cuMemCreate, create(OUT(CUmemGenericAllocationHandle), PAGE))                        \
    X(cuMemMap, cuMemMap(unmapped, PAGE, 0, spare_handle, 0))                              \
    X(cuMemSetAccess, grant_access(inaccessible, PAGE))                                    \
    X(cuMemUnmap, cuMemUnmap(mapped, PAGE))                                                \
    X(cuMemRelease, cuMemRelease(spare_handle))

#define DEFINE(name, call) static CUresult call_##name(void) { return call; }
#define ROW(name, call) {#name, call_##name},
STREAM_CALLS(DEFINE)
OTHER_CALLS(DEFINE)

static const struct call {
    const char *name;
    CUresult (*make)(void);
} stream_calls[] = {STREAM_CALLS(ROW)}, other_calls[] = {OTHER_CALLS(ROW)};
/* clang-format on */

enum target {
    OTHER_STREAM,
    CAPTURING_STREAM,
    LEGACY_STREAM,
};

/* The capture is always begun in the global mode. */
static const struct situation {
    const char *name;
    enum target target;
    bool is_blocking; /* the capturing stream */
    bool is_relaxed;  /* the calling thread */
    bool on_other_thread;
} stream_situations[] =
    {
        {"on the capturing stream", .target = CAPTURING_STREAM},
        {"on another stream", .target = OTHER_STREAM},
        {"on another stream, relaxed", .is_relaxed = true},
        {"on another stream and thread", .on_other_thread = true},
        {"on the legacy stream", .target = LEGACY_STREAM},
        {"on the legacy stream, while a blocking one captures", LEGACY_STREAM, .is_blocking = true},
},
  other_situations[] = {
      {"on the capturing thread", .is_relaxed = false},
      {"on the capturing thread, relaxed", .is_relaxed = true},
      {"on another thread", .on_other_thread = true},
};

struct trial {
    const struct call *call;
    const struct situation *situation;
};

static void prepare(void)
{
    CUmemGenericAllocationHandle handle;

    must(cuCtxGetCurrent(&context));
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    pool = default_pool();
    must(cuMemAlloc(&block, PAGE));
    must(cuMemAllocAsync(&async_block, PAGE, stream));
    must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    must(cuEventRecord(event, stream));

    unmapped = reserve(3 * PAGE);
    inaccessible = unmapped + PAGE;
    mapped = inaccessible + PAGE;
    must(create(&spare_handle, PAGE));
    must(create(&handle, PAGE));
    must(cuMemMap(inaccessible, PAGE, 0, handle, 0));
    map_new(mapped, PAGE);
    must(cuCtxSynchronize());
}

static void *make_call(void *argument)
{
    const struct trial *trial = argument;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    if (trial->situation->on_other_thread)
        must(cuCtxSetCurrent(context));
    if (trial->situation->is_relaxed)
        must(cuThreadExchangeStreamCaptureMode(&mode));
    printf("%s", name_of(trial->call->make()));
    if (trial->situation->is_relaxed)
        must(cuThreadExchangeStreamCaptureMode(&mode));
    return NULL;
}

static void during_capture(const void *argument)
{
    struct trial trial = *(const struct trial *)argument;
    const struct situation *situation = trial.situation;
    CUstream capturing = new_stream(situation->is_blocking ? 0 : CU_STREAM_NON_BLOCKING);
    pthread_t thread;

    prepare();
    if (situation->target != OTHER_STREAM)
        stream = situation->target == CAPTURING_STREAM ? capturing : CU_STREAM_LEGACY;
    must(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (!situation->on_other_thread)
        make_call(&trial);
    else if (pthread_create(&thread, NULL, make_call, &trial) == 0)
        pthread_join(thread, NULL);

    CUresult ending = cuStreamEndCapture(capturing, OUT(CUgraph));
    printf(", and the capture %s", ending == CUDA_SUCCESS ? "holds" : "breaks");
}

static void beside_kernel(const void *argument)
{
    const struct call *call = argument;

    prepare();
    CUstream busy = keep_busy();
    CUresult result = call->make(), state = cuStreamQuery(busy);
    if (state != CUDA_ERROR_NOT_READY)
        must(state);
    printf("%s, and %s", name_of(result), state == CUDA_SUCCESS ? "waits" : "doesn't wait");
}

static void ask_during_capture(const struct call *call, const struct situation *situation)
{
    ask(during_capture, &(struct trial){call, situation}, "capture: %s %s", call->name,
        situation->name);
}

void ask_about_calls(void)
{
    for (size_t i = 0; i < COUNT_OF(other_calls); i++)
        ask(beside_kernel, &other_calls[i], "running kernel: %s", other_calls[i].name);
    for (size_t i = 0; i < COUNT_OF(stream_calls); i++)
        for (size_t j = 0; j < COUNT_OF(stream_situations); j++)
            ask_during_capture(&stream_calls[i], &stream_situations[j]);
    for (size_t i = 0; i < COUNT_OF(other_calls); i++)
        for (size_t j = 0; j < COUNT_OF(other_situations); j++)
            ask_during_capture(&other_calls[i], &other_situations[j]);
}
