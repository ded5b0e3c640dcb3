#include "process/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

/* A context takes some hundreds of MiB. More than this is somebody else's doing. */
#define NOTABLE_OUTSIDE (2 * GIB)

/* A full cache always has some gaps. Below one part in so many, closing them only delays the end.
 */
#define NOTABLE_PARTS 10

#define LARGER_THAN_DEVICE \
    "the request is larger than the whole device: check how its size was computed"

struct line {
    char text[512];
    size_t length;
};

PRINTF_LIKE(2, 3) static void add(struct line *line, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line->text + line->length, sizeof(line->text) - line->length, format, arguments);
    va_end(arguments);
    line->length = strlen(line->text);
}

static const char *call_for(enum memory_kind kind)
{
    static const char *const calls[] = {
        [MEMORY_SYNC] = "cudaMalloc",
        [MEMORY_ASYNC] = "cudaMallocAsync",
        [MEMORY_OWN_POOL] = "cudaMallocFromPoolAsync",
        [MEMORY_GRAPH] = "a graph",
        [MEMORY_PITCHED] = "cudaMallocPitch",
        [MEMORY_MANAGED] = "cudaMallocManaged",
        [MEMORY_ARRAY] = "an array",
        [MEMORY_VIRTUAL] = "cuMemCreate",
        [MEMORY_PINNED] = "cudaHostAlloc",
    };

    return calls[kind];
}

static void blame_limit(struct line *line, size_t needed)
{
    add(line, "the limit refused it, not the device: raise GPUPOOL_LIMIT to %zuM or more",
        align_up(needed, MIB) / MIB);
}

/* What the device lacks, of all that this process has not been charged for. */
static size_t held_elsewhere(const struct shortage *shortage)
{
    return size_excess(shortage->total, shortage->reserved + shortage->driver_free);
}

static void blame_elsewhere(struct line *line, const struct shortage *shortage)
{
    add(line, "%s is held by other processes, or by contexts, modules and graphs: see nvidia-smi",
        size_format(held_elsewhere(shortage)).text);
}

static size_t room_to_grow(const struct shortage *shortage)
{
    return size_min(shortage->driver_free, size_excess(shortage->limit, shortage->reserved));
}

static void advise(struct line *line, const struct request *request,
                   const struct shortage *shortage)
{
    size_t size = size_min(request->size, SIZE_LARGEST);
    size_t needed = shortage->reserved - shortage->releasable + size;
    bool must_fit = request->kind != MEMORY_MANAGED;
    size_t idle = size_excess(shortage->reserved, shortage->live);
    size_t outside = held_elsewhere(shortage), room = room_to_grow(shortage);

    if (must_fit && size > shortage->total)
        add(line, LARGER_THAN_DEVICE);
    else if (shortage->sized_free && size <= shortage->sized_free + room)
        add(line,
            "%s is free in chunks that live blocks pin. GPUPOOL_FRACTION, GPUPOOL_INITIAL and "
            "GPUPOOL_REALLOCATE size those chunks, and are not a cap: lower or unset them",
            size_format(shortage->sized_free).text);
    else if (needed > shortage->limit &&
             (!must_fit || size <= shortage->driver_free + shortage->releasable))
        blame_limit(line, needed);
    else if (size <= idle + room && idle)
        add(line, "enough is free, but in pieces: %s",
            process_options()->backing == BACKING_VMM
                ? "allocate long-lived blocks first"
                : "GPUPOOL_BACKING=vmm can put them together");
    else if (outside > NOTABLE_OUTSIDE && size <= outside + room)
        blame_elsewhere(line, shortage);
    else
        add(line, "hold less at once, such as with a smaller batch");

    if (request->origin.role == ORIGIN_CACHE && request->kind == MEMORY_SYNC)
        add(line, "; these are segments of PyTorch's cache, not its tensors");
}

/* The cheapest change comes first: a setting of PyTorch's, one of ours, and then the program. */
static void advise_pytorch(struct line *line, const struct failure *failure)
{
    const struct cache_failure *cache = &failure->cache;
    const struct shortage *shortage = &failure->shortage;

    for (size_t i = 0; i < TRACE_HOLDERS; i++) {
        if (cache->holders.top[i].is_piling_up && cache->holders.top[i].name.text[0]) {
            add(line,
                "%s has kept tensors from all along the run. If that is a leak, only freeing them "
                "will help. If not, ",
                cache->holders.top[i].name.text);
            break;
        }
    }
    if (!cache->was_refused) {
        add(line, "PyTorch refused it by itself: raise set_per_process_memory_fraction");
        return;
    }

    /* An expandable segment is asked for page by page. */
    size_t unit = failure->request.size, size = (cache->size + unit - 1) / unit * unit;
    size_t needed = shortage->reserved - shortage->releasable + size, room = room_to_grow(shortage);
    size_t gaps = size_excess(cache->reserved, cache->live + cache->private_idle);
    size_t libraries = size_excess(shortage->live, cache->reserved);
    size_t notable = shortage->reserved / NOTABLE_PARTS;

    if (cache->size > shortage->total)
        add(line, LARGER_THAN_DEVICE);
    else if (failure->request.kind == MEMORY_SYNC && gaps >= notable && size <= gaps + room)
        add(line,
            "%s is free, but in gaps between tensors: set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
            size_format(gaps).text);
    else if (needed > shortage->limit && size <= shortage->driver_free + shortage->releasable)
        blame_limit(line, needed);
    else if (cache->private_idle >= notable && size <= cache->private_idle + room)
        add(line, "%s is idle in the private pools of graphs or MemPool: share or release them",
            size_format(cache->private_idle).text);
    else if (libraries >= notable && size <= libraries + room)
        add(line, "%s is held outside PyTorch: have those libraries take less",
            size_format(libraries).text);
    else if (held_elsewhere(shortage) > NOTABLE_OUTSIDE && size <= held_elsewhere(shortage) + room)
        blame_elsewhere(line, shortage);
    else
        add(line, "hold less at once, such as with a smaller batch or activation checkpointing");
}

static void add_bounds(struct line *line, const struct shortage *shortage)
{
    add(line, ", limit %s, driver has %s free of %s",
        shortage->limit == LIMIT_NONE ? "none" : size_format(shortage->limit).text,
        size_format(shortage->driver_free).text, size_format(shortage->total).text);
}

static void add_libraries(struct line *line, const struct shortage *shortage)
{
    for (const struct holder *holder = shortage->holders;
         holder < shortage->holders + SHORTAGE_HOLDERS && holder->library; holder++)
        add(line, "%s%.100s %s in %zu block%s", holder > shortage->holders ? ", " : "",
            holder->library, size_format(holder->bytes).text, holder->blocks,
            holder->blocks == 1 ? "" : "s");
    if (!shortage->holders->library)
        add(line, "nothing in this process");
}

/* Writes the line, and leaves it empty for the next. */
static void flush(struct line *line)
{
    message(LOG_WARN, "%s", line->text);
    line->length = 0;
}

static void describe_request(struct line *line, const struct failure *failure)
{
    const struct request *request = &failure->request;
    const struct shortage *shortage = &failure->shortage;

    add(line, "%s asked for %s, by %s", request->origin.library, size_format(request->size).text,
        call_for(request->kind));
    flush(line);
    add(line, "  live %s, reserved %s, largest free block %s", size_format(shortage->live).text,
        size_format(shortage->reserved).text, size_format(shortage->largest_free).text);
    add_bounds(line, shortage);
    flush(line);
    add(line, "  held by: ");
    add_libraries(line, shortage);
    flush(line);
}

static void describe_tensor(struct line *line, const struct failure *failure)
{
    const struct cache_failure *cache = &failure->cache;
    const struct trace_holders *holders = &cache->holders;
    size_t outside = size_excess(failure->shortage.live, cache->reserved);

    add(line, "%s asked for a tensor of %s", cache->asker.text[0] ? cache->asker.text : "PyTorch",
        size_format(cache->size).text);
    flush(line);
    add(line, "  tensors %s, PyTorch's cache %s", size_format(cache->live).text,
        size_format(cache->reserved).text);
    if (cache->was_refused) {
        add(line, ", outside PyTorch %s", size_format(outside).text);
        add_bounds(line, &failure->shortage);
    }
    flush(line);
    for (size_t i = 0; i < TRACE_HOLDERS && holders->top[i].blocks; i++) {
        add(line, "  %s %s %s in %zu tensor%s", i ? "        " : "held by:",
            holders->top[i].name.text[0] ? holders->top[i].name.text : "an unknown caller",
            size_format(holders->top[i].bytes).text, holders->top[i].blocks,
            holders->top[i].blocks == 1 ? "" : "s");
        flush(line);
    }
    if (outside) {
        add(line, "  by library: ");
        add_libraries(line, &failure->shortage);
        flush(line);
    }
}

void failure_say(const struct failure *failure)
{
    struct line line = {0};

    if (failure->device == PINNED_DEVICE) {
        message(LOG_WARN, "out of pinned host memory: %s asked for %s, with %s live",
                failure->request.origin.library, size_format(failure->request.size).text,
                size_format(failure->shortage.live).text);
        return;
    }

    add(&line, "out of memory on device %d: ", failure->device);
    (failure->cache.size ? describe_tensor : describe_request)(&line, failure);
    add(&line, "  to change: ");
    if (failure->cache.size)
        advise_pytorch(&line, failure);
    else
        advise(&line, &failure->request, &failure->shortage);
    if (!failure->trace && !process_options()->trace[0])
        add(&line, "; GPUPOOL_TRACE=FILE records who holds what");
    flush(&line);
    if (failure->trace)
        message(LOG_WARN, "  to see more: gpupool report %s", failure->trace);
}
