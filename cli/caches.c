#include "cli/caches.h"

#include <string.h>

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

const char *cache_advice(const struct recording *recording, const struct recorded_lane *lane)
{
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        if (holds_most(&caches[i], recording, lane))
            return caches[i].text;
    return NULL;
}
