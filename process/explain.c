#include "process/explain.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/size.h"
#include "trace/recorder.h"

/* So many messages at once, and then one for each interval. */
#define BURST 3
#define INTERVAL_NS (60 * NS_PER_SECOND)

/* A context takes some hundreds of MiB. More than this is somebody else's doing. */
#define NOTABLE_OUTSIDE (2 * GIB)

struct failure {
    int device;
    struct request request;
    struct shortage shortage;
    const char *trace; /* the file that records it, or NULL */
};

static struct history {
    struct lock lock;
    uint64_t paid_until;
    struct failure last;
    size_t last_said_size;
    bool is_last_unsaid;
    bool has_named_trace;
} history;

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

static void advise(struct line *line, const struct request *request,
                   const struct shortage *shortage)
{
    size_t size = size_min(request->size, SIZE_LARGEST);
    size_t needed = shortage->reserved - shortage->releasable + size;
    bool must_fit = request->kind != MEMORY_MANAGED;
    size_t idle = size_excess(shortage->reserved, shortage->live);
    size_t outside = size_excess(shortage->total, shortage->reserved + shortage->driver_free);
    size_t room = size_min(shortage->driver_free, size_excess(shortage->limit, shortage->reserved));

    if (must_fit && size > shortage->total)
        add(line, "the request is larger than the whole device: check how its size was computed");
    else if (shortage->sized_free && size <= shortage->sized_free + room)
        add(line,
            "%s is free in chunks that live blocks pin. GPUPOOL_FRACTION, GPUPOOL_INITIAL and "
            "GPUPOOL_REALLOCATE size those chunks, and are not a cap: lower or unset them",
            size_format(shortage->sized_free).text);
    else if (needed > shortage->limit &&
             (!must_fit || size <= shortage->driver_free + shortage->releasable))
        add(line, "the limit refused it, not the device: raise GPUPOOL_LIMIT to %zuM or more",
            align_up(needed, MIB) / MIB);
    else if (size <= idle + room && idle)
        add(line, "enough is free, but in pieces: %s",
            process_options()->backing == BACKING_VMM
                ? "allocate long-lived blocks first"
                : "GPUPOOL_BACKING=vmm can put them together");
    else if (outside > NOTABLE_OUTSIDE && size <= outside + room)
        add(line,
            "%s is held by other processes, or by contexts, modules and graphs: see nvidia-smi",
            size_format(outside).text);
    else
        add(line, "hold less at once, such as with a smaller batch");

    if (request->origin.role == ORIGIN_CACHE && request->kind == MEMORY_SYNC)
        add(line, "; these are segments of PyTorch's cache, and `gpupool run --tensors` pools its "
                  "tensors");
}

static void say(const struct failure *failure)
{
    const struct request *request = &failure->request;
    const struct shortage *shortage = &failure->shortage;
    struct line holders = {0}, advice = {0};

    if (failure->device == PINNED_DEVICE) {
        message(LOG_WARN, "out of pinned host memory: %s asked for %s, with %s live",
                request->origin.library, size_format(request->size).text,
                size_format(shortage->live).text);
        return;
    }

    for (const struct holder *holder = shortage->holders;
         holder < shortage->holders + SHORTAGE_HOLDERS && holder->library; holder++)
        add(&holders, "%s%.100s %s in %zu block%s", holders.length ? ", " : "", holder->library,
            size_format(holder->bytes).text, holder->blocks, holder->blocks == 1 ? "" : "s");
    advise(&advice, request, shortage);
    if (!failure->trace && !process_options()->trace[0])
        add(&advice, "; GPUPOOL_TRACE=FILE records who holds what");

    message(LOG_WARN, "out of memory on device %d: %s asked for %s, by %s", failure->device,
            request->origin.library, size_format(request->size).text, call_for(request->kind));
    message(LOG_WARN,
            "  live %s, reserved %s, largest free block %s, limit %s, driver has %s free of %s",
            size_format(shortage->live).text, size_format(shortage->reserved).text,
            size_format(shortage->largest_free).text,
            shortage->limit == LIMIT_NONE ? "none" : size_format(shortage->limit).text,
            size_format(shortage->driver_free).text, size_format(shortage->total).text);
    message(LOG_WARN, "  held by: %s", holders.length ? holders.text : "nothing in this process");
    message(LOG_WARN, "  to change: %s", advice.text);
    if (failure->trace) {
        message(LOG_WARN, "  to see more: gpupool report %s", failure->trace);
        history.has_named_trace = true;
    }
}

static bool is_unchanged(const struct failure *failure, const struct failure *last)
{
    return last->request.size && last->device == failure->device &&
           last->shortage.allocations == failure->shortage.allocations;
}

/* A retry, or the next step of a search downwards. */
static bool continues(const struct failure *failure, const struct failure *last)
{
    return last->request.size >= failure->request.size && is_unchanged(failure, last) &&
           !last->shortage.is_probe;
}

static bool can_afford_message(void)
{
    uint64_t now = clock_ns();

    if (history.paid_until > now + (BURST - 1) * INTERVAL_NS)
        return false;
    history.paid_until = size_max(history.paid_until, now) + INTERVAL_NS;
    return true;
}

void explain_shortage(int device, const struct shortage *shortage)
{
    struct failure failure = {device, *shortage->request, *shortage, NULL};

    lock_acquire(&history.lock);
    if (device != PINNED_DEVICE)
        failure.trace = trace_keep_failure(device, is_unchanged(&failure, &history.last));

    bool is_said =
        !shortage->is_probe && !continues(&failure, &history.last) && can_afford_message();
    if (is_said) {
        say(&failure);
        history.last_said_size = failure.request.size;
    }
    history.is_last_unsaid =
        failure.request.size != history.last_said_size ||
        (!is_said && (history.is_last_unsaid || !continues(&failure, &history.last)));
    history.last = failure;
    lock_release(&history.lock);
}

void explain_at_exit(void)
{
    if (!lock_try(&history.lock))
        return;
    if (history.is_last_unsaid &&
        devices_count_allocations(history.last.device) == history.last.shortage.allocations)
        say(&history.last);
    history.is_last_unsaid = false;
    trace_settle_failures(history.has_named_trace);
    lock_release(&history.lock);
}

void explain_after_fork_in_child(void)
{
    if (history.last.request.size || lock_is_held(&history.lock))
        history = (struct history){0};
}
