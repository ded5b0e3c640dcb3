#include "cli/report/advice.h"

#include <string.h>

#include "base/clock.h"
#include "cli/report/analysis.h"
#include "trace/summary.h"

/* The cache is a few frames from the call, whatever lies beyond. */
#define DEEPEST_CACHE 4

#define SEGMENTS(framework, remedy) \
    "These blocks are " framework "'s cached segments, not its tensors. To see tensors, " remedy

static const struct cache {
    const char *library; /* part of its path */
    uint64_t unit;       /* of its segments; 0 if they are known by being seldom freed */
    const char *text;
} caches[] = {
    {"libc10_cuda", 2 * MIB,
     SEGMENTS("PyTorch", "use gpupool run --tensors, or set "
                         "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync.")},
    {"libtensorflow", 0,
     SEGMENTS("TensorFlow",
              "use gpupool run --tensors, or set TF_GPU_ALLOCATOR=cuda_malloc_async.")},
    {"xla_", 0,
     SEGMENTS("JAX", "use gpupool run --tensors, or set XLA_PYTHON_CLIENT_ALLOCATOR=platform.")},
    {"cupy_backends", 0,
     SEGMENTS("CuPy", "call cupy.cuda.set_allocator(cupy.cuda.malloc_async) first.")},
};

static bool is_called_from(const struct recording *recording, uint32_t site, const char *library)
{
    const struct file_site *frame = recording_site(recording, site);

    for (int depth = 0; frame && depth < DEEPEST_CACHE; depth++) {
        if (frame->type == SITE_NATIVE && strstr(recording_text(recording, frame->file), library))
            return true;
        frame = recording_site(recording, frame->caller);
    }
    return false;
}

/* With its cache off, the same library asks for each tensor: on a stream, or of any size. */
static bool holds_most(const struct cache *cache, const struct recording *recording,
                       const struct recorded_lane *lane)
{
    uint64_t bytes = 0;

    if (!cache->unit && lane->totals.frees > lane_allocations(&lane->totals) / 2)
        return false;
    for (size_t i = 0; i < lane->block_count; i++) {
        const struct file_block *block = &lane->blocks[i];
        enum trace_kind kind = origin_kind(block->origin);

        if (block->is_chunk || (kind != TRACE_KIND_SYNC && kind != TRACE_KIND_VIRTUAL) ||
            !block_was_live(block, lane->totals.peak_time) ||
            !is_called_from(recording, block->site, cache->library))
            continue;
        if (cache->unit && block->size % cache->unit)
            return false;
        bytes += block->size;
    }
    return bytes > lane->totals.peak_live_bytes / 2;
}

static const char *const remedies[] = {
    [FINDING_LEAK] = "Find what keeps these blocks, such as a list, a cache with no bound, or a "
                     "tensor saved with its graph. A larger device would only fail later.",
    [FINDING_SPIKE] = "Look at what the program did at that moment, such as a long input, an "
                      "evaluation or a checkpoint, and bound it or split it.",
    [FINDING_FRAGMENTATION] = "Allocate what lives long before what doesn't, and round sizes that "
                              "vary to a few. GPUPOOL_INITIAL makes one large chunk, in which "
                              "gaps can merge.",
    [FINDING_TOO_LARGE] = "Shrink the largest holders at the peak, as with a smaller batch, or "
                          "give the program more memory.",
};

static void add(struct advice *advice, const char *topic, const char *text)
{
    advice->tips[advice->count++] = (struct tip){topic, text};
}

struct advice advice_for(const struct recording *recording, const struct recorded_lane *lane,
                         const struct verdict *verdict)
{
    const struct file_failure *failure = recorded_failure(lane);
    uint64_t run_ns = recording_ns(recording, recording->last_time);
    struct advice advice = {0};

    for (size_t i = 0; i < COUNT_OF(caches) && !advice.count; i++)
        if (holds_most(&caches[i], recording, lane))
            add(&advice, "segments", caches[i].text);
    if (verdict->finding)
        add(&advice, word_for_finding(verdict->finding), remedies[verdict->finding]);
    if (failure && verdict->finding != FINDING_LEAK && shortage_of(failure) == SHORTAGE_LIMIT &&
        failure->driver_free >= failure->size)
        add(&advice, "limit",
            "There was room beyond the cap: a higher limit would have let this "
            "request through.");
    if (verdict->finding && verdict->finding != FINDING_FRAGMENTATION && !recording->is_imported &&
        !recording_site(recording, verdict->site))
        add(&advice, "stacks", "To learn who allocates, run again with GPUPOOL_STACKS=full.");
    if (lane->totals.stall_ns >= size_max(run_ns / 20, NS_PER_SECOND / 10))
        add(&advice, "stalls",
            "Much of the run went in waiting for the device in cudaFree. With "
            "GPUPOOL_FREE=deferred it returns at once.");
    return advice;
}
