/* This process's trace: one store, and the lanes and sites in it.
 *
 * Locks nest in this order: the caller's own, host_lock, the sites' or the marks', the store's.
 * Until the store is published only the host lane and the sites write to it, so holding their locks
 * makes it safe to move. After that, a device lane takes no lock except to grow.
 *
 * Each function that touches the store begins with GUARDED, or tests guard_is_clear. */
#include "trace/recorder.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/options.h"
#include "base/size.h"
#include "trace/autosave.h"
#include "trace/guard.h"
#include "trace/holders.h"
#include "trace/lane.h"
#include "trace/marks.h"
#include "trace/path.h"
#include "trace/sites.h"
#include "trace/snapshot.h"
#include "trace/summary.h"

/* Shells and wrappers stay below this, and so leave no file. */
#define HOST_BYTES_WORTH_A_FILE (16 * MIB)

static struct store store;
static struct autosave autosave;
static struct sites sites;
static struct marks marks;
static struct lane lanes[TRACE_LANES];
static struct lane *const host = &lanes[TRACE_HOST_LANE];

static struct lock host_lock; /* also guards starting and publishing the store */
static bool is_published, has_exited, has_streams;
static size_t host_reserved, host_peak_reserved;

static bool wants_whole_stacks; /* set before there is any site */
static char start_directory[PATH_MAX];
static uint16_t thread_count;
static __thread uint16_t thread_number;

/* A relative path means the same place after the program changes directory. */
__attribute__((constructor)) static void note_start_directory(void)
{
    const char *pattern = getenv(OPTION_PREFIX "TRACE");
    int saved_errno = errno;

    if (pattern && *pattern != '/' && !getcwd(start_directory, sizeof(start_directory)))
        start_directory[0] = '\0';
    errno = saved_errno;
}

/* Private maps and depots may have been caught half changed, so they are dropped, not freed. */
static void forget_parent(void)
{
    if (store.mappings || has_streams || lock_is_held(&host_lock)) {
        store_abandon(&store);
        memset(&autosave, 0, sizeof(autosave));
        memset(&sites, 0, sizeof(sites));
        memset(&marks, 0, sizeof(marks));
        memset(lanes, 0, sizeof(lanes));
    }
    host_lock = (struct lock){0};
    is_published = has_exited = has_streams = false;
    host_peak_reserved = host_reserved;
    thread_count = thread_number = 0;
}

/* Where no fork handler ran, the pools still hold the tags and streams of any device lane. Those
 * must stay usable, so such a child goes on in a detached store, and has no trace of its own. */
static void leave_parent(void)
{
    bool has_device_lanes = has_streams;

    for (int lane = 0; lane < TRACE_LANES && store.mappings; lane++)
        has_device_lanes |= lane != TRACE_HOST_LANE && lanes[lane].totals;
    if (!has_device_lanes) {
        forget_parent();
        return;
    }
    store_leave_to_parent(&store);
    memset(&autosave, 0, sizeof(autosave));
    host_lock = sites.lock = marks.lock = (struct lock){0};
}

/* Otherwise a vfork child could be the first to claim its parent's memory. */
__attribute__((constructor)) static void claim_at_start(void)
{
    guard_claim(leave_parent);
}

SLOW_PATH static bool enter_slowly(void)
{
    guard_claim(leave_parent);
    return guard_unblock(process_options()->trace[0] ? &store : NULL);
}

FAST_PATH void leave_guard(const bool *must_block)
{
    if (unlikely(*must_block))
        guard_block();
}

#define GUARDED                                                           \
    __attribute__((cleanup(leave_guard), unused)) const bool must_block = \
        !guard_is_clear() && enter_slowly()

/* Wraps round on a core whose clock is behind, to a time at which no lane is clear. */
FAST_PATH uint64_t elapsed_ticks(void)
{
    return arch_ticks() - store.start_ticks;
}

FAST_PATH uint64_t now(void)
{
    int64_t elapsed = (int64_t)elapsed_ticks();

    return likely(elapsed > 0) ? (uint64_t)elapsed : 1;
}

FAST_PATH struct occasion occasion(struct trace_stream *stream, uint32_t site)
{
    while (unlikely(!thread_number))
        thread_number = __atomic_add_fetch(&thread_count, 1, __ATOMIC_RELAXED);
    return (struct occasion){now(), stream, site, thread_number, false};
}

/* This and the next need host_lock. */
SLOW_PATH static bool start(void)
{
    if (host->totals)
        return true;
    store_relaxed(&wants_whole_stacks, process_options()->stacks == STACKS_FULL);
    if (!store.header &&
        !store_start(&store, process_options()->trace_size, trace_host_threshold()))
        return false;
    if (!lane_start(host, &store, TRACE_HOST_LANE))
        return false;

    store_relaxed(&host->peak_reserved_bytes, host_peak_reserved);
    lane_set_reserved(host, now(), host_reserved);
    store.header->exit_time = has_exited;
    return true;
}

SLOW_PATH static bool publish(void)
{
    if (!is_published && start()) {
        if (process_options()->trace[0])
            guard_watch(&store);
        lock_acquire(&sites.lock);
        if (!store.is_detached)
            store_publish(&store, process_options()->trace, start_directory);
        lock_release(&sites.lock);
        store_release(&is_published, true);
    }
    return is_published;
}

SLOW_PATH static bool under_host_lock(bool (*step)(void))
{
    lock_acquire(&host_lock);
    bool succeeded = step();
    lock_release(&host_lock);
    return succeeded;
}

static bool is_or_gets_published(void)
{
    return load_acquire(&is_published) || under_host_lock(publish);
}

FAST_PATH bool is_ready(int lane)
{
    assert(lane >= 0 && lane < TRACE_LANES && lane != TRACE_HOST_LANE);

    return likely(lanes[lane].totals) ||
           (under_host_lock(publish) && lane_start(&lanes[lane], &store, (uint32_t)lane));
}

static bool is_or_gets_started(void)
{
    return load_acquire(&host->totals) || under_host_lock(start);
}

__attribute__((noinline)) static uint32_t add_site(const void *caller, bool is_whole)
{
    GUARDED;
    if (!is_or_gets_started())
        return 0;
    return is_whole ? sites_add_stack(&sites, &store, caller, true, NULL)
                    : sites_add(&sites, &store, caller);
}

uint32_t trace_site(const void *caller)
{
    const struct known_site *known = sites_find(&sites, caller);

    if (likely(known && !load_relaxed(&wants_whole_stacks)))
        return known->site;

    enum stacks stacks = process_options()->stacks;
    return caller && stacks != STACKS_OFF ? add_site(caller, stacks == STACKS_FULL) : 0;
}

uint32_t trace_synchronous_site(const void *caller)
{
    const struct options *options = process_options();

    return options->trace[0] && options->stacks == STACKS_AUTO && caller ? add_site(caller, true)
                                                                         : trace_site(caller);
}

uint32_t trace_tensor_site(const void *caller, const struct trace_node *node)
{
    GUARDED;
    enum stacks stacks = process_options()->stacks;

    if (stacks == STACKS_OFF || stacks == STACKS_CALLER)
        return trace_site(caller);
    return is_or_gets_started()
               ? sites_add_stack(&sites, &store, caller, stacks == STACKS_FULL, node)
               : 0;
}

void trace_name_site(uint32_t site, struct trace_name *name)
{
    GUARDED;
    holders_name(&sites, site, name);
}

struct trace_stream *trace_stream_open(int lane, enum trace_stream_kind kind, uintptr_t handle)
{
    GUARDED;
    store_relaxed(&has_streams, true);
    return ring_open_stream(&lanes[lane].ring, kind, handle);
}

void trace_stream_close(int lane, struct trace_stream *stream)
{
    GUARDED;
    if (stream)
        ring_close_stream(&lanes[lane].ring, stream, lanes[lane].totals ? now() : 0);
}

__attribute__((noinline)) static uint32_t allocate_slowly(int lane, struct trace_stream *stream,
                                                          struct trace_block block, uint32_t site)
{
    GUARDED;
    return is_ready(lane) ? lane_allocate(&lanes[lane], occasion(stream, site), &block) : NO_TAG;
}

__attribute__((noinline)) static void free_slowly(int lane, struct trace_stream *stream,
                                                  struct trace_block block, uint32_t tag)
{
    GUARDED;
    if (is_ready(lane))
        lane_free(&lanes[lane], occasion(stream, 0), &block, tag);
}

__attribute__((flatten)) uint32_t trace_allocate(int lane, struct trace_stream *stream,
                                                 const struct trace_block *block, uint32_t site)
{
    struct occasion call = {elapsed_ticks(), stream, site, thread_number, false};
    struct lane *own = computed_once(&lanes[lane]);

    if (likely(call.thread && guard_is_clear() && lane_is_clear(own, &call) && lane_has_spare(own)))
        return lane_allocate(own, call, block);
    return allocate_slowly(lane, stream, *block, site);
}

__attribute__((flatten)) void trace_free(int lane, struct trace_stream *stream,
                                         const struct trace_block *block, uint32_t tag)
{
    struct occasion call = {elapsed_ticks(), stream, 0, thread_number, false};
    struct lane *own = computed_once(&lanes[lane]);

    if (likely(call.thread && guard_is_clear() && lane_is_clear(own, &call)))
        lane_free(own, call, block, tag);
    else
        free_slowly(lane, stream, *block, tag);
}

void trace_grow(int lane, uintptr_t address, size_t size)
{
    GUARDED;
    if (is_ready(lane))
        lane_grow(&lanes[lane], occasion(NULL, 0), address, size);
}

void trace_release(int lane, uintptr_t address, size_t size)
{
    GUARDED;
    if (is_ready(lane))
        lane_release(&lanes[lane], occasion(NULL, 0), address, size);
}

void trace_stall(int lane, uint64_t nanoseconds)
{
    GUARDED;
    if (is_ready(lane))
        lane_stall(&lanes[lane], occasion(NULL, 0), nanoseconds);
}

/* What the device of a tensor lane has reserved, besides the segments of the cache. */
static size_t outside_cache(int lane)
{
    return size_excess(load_relaxed(&lanes[lane_device((uint32_t)lane)].reserved_bytes),
                       lanes[lane].reserved_bytes);
}

void trace_fail(int lane, struct trace_stream *stream, const struct trace_failure *failure,
                uint32_t site)
{
    GUARDED;
    if (is_ready(lane))
        lane_fail(&lanes[lane], occasion(stream, site), failure);
}

void trace_tensor_fail(int lane, const struct trace_failure *failure,
                       const struct file_cache *cache, size_t outside, uint32_t site)
{
    GUARDED;
    if (!is_ready(lane))
        return;

    struct file_lane *totals = lanes[lane].totals;
    totals->outside_at_failure = cache->refused_by_itself ? outside_cache(lane) : outside;
    totals->cache_at_failure = *cache;
    totals->cache_at_failure.request = totals->allocations[TRACE_POOLED] + 1;
    lane_fail(&lanes[lane], occasion(NULL, site), failure);
}

void trace_retry(int lane, const struct trace_failure *failure, uint32_t site)
{
    GUARDED;
    if (is_ready(lane))
        lane_retry(&lanes[lane], occasion(NULL, site), failure);
}

struct trace_stream *trace_tensor_stream_open(int lane, uintptr_t handle, const uint64_t pool[2])
{
    struct trace_stream *stream =
        trace_stream_open(lane, handle ? TRACE_STREAM_CREATED : TRACE_STREAM_LEGACY, handle);

    if (stream)
        memcpy(stream->pool, pool, sizeof(stream->pool));
    return stream;
}

void trace_tensor_allocate(int lane, struct trace_stream *stream, uintptr_t address, size_t size,
                           uint32_t site)
{
    GUARDED;
    struct trace_block block = {address, size, TRACE_KIND_TENSOR, TRACE_POOLED};

    if (!is_ready(lane))
        return;

    uint32_t tag = lane_allocate_by_address(&lanes[lane], occasion(stream, site), &block);
    struct file_lane *totals = lanes[lane].totals;
    if (tag != NO_TAG)
        holders_note_birth(&lanes[lane], tag);
    if (totals->peak_time == totals->last_time)
        totals->outside_at_peak = outside_cache(lane);
}

void trace_tensor_request_free(int lane, struct trace_stream *stream, uintptr_t address)
{
    GUARDED;
    if (lanes[lane].totals)
        lane_request_free(&lanes[lane], occasion(stream, 0), address);
}

void trace_tensor_free(int lane, struct trace_stream *stream, uintptr_t address)
{
    GUARDED;
    if (lanes[lane].totals)
        lane_free_by_address(&lanes[lane], occasion(stream, 0), address);
}

void trace_tensor_release(int lane, uintptr_t address, size_t size)
{
    GUARDED;
    if (lanes[lane].totals)
        lane_release_range(&lanes[lane], occasion(NULL, 0), address, size);
}

void trace_tensor_reserved(int lane, size_t bytes)
{
    GUARDED;
    if (!is_ready(lane))
        return;
    lanes[lane].totals->is_rounded = true;
    if (bytes != lanes[lane].reserved_bytes)
        lane_set_reserved(&lanes[lane], now(), bytes);
}

void trace_holders(int lane, struct trace_holders *holders)
{
    GUARDED;
    holders_find(&sites, &lanes[lane], holders);
    if (!store_is_intact(&store))
        memset(holders, 0, sizeof(*holders));
}

const char *trace_keep_failure(int lane, bool is_retry)
{
    GUARDED;
    const struct file_lane *totals = load_acquire(&lanes[lane].totals);
    int saved_errno = errno, cancel_state;

    if (!totals || !store_is_intact(&store))
        return NULL;
    if (store.path[0])
        return store.path;
    if (!process_options()->trace_oom)
        return NULL;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    bool is_saved = autosave_failure(&autosave, &store, totals, is_retry);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return is_saved ? autosave.path : NULL;
}

void trace_settle_failures(bool is_wanted)
{
    GUARDED;
    autosave_finish(&autosave, &store, is_wanted);
}

void trace_missed(size_t size)
{
    GUARDED;
    if (!is_or_gets_published())
        return;
    __atomic_add_fetch(&store.header->missed_allocations, 1, __ATOMIC_RELAXED);
    __atomic_add_fetch(&store.header->missed_bytes, size, __ATOMIC_RELAXED);
}

/* In a shell that exports the preload, the command would otherwise put a trace of itself in the
 * place of the one it was asked to read. */
static bool is_our_command(void)
{
    return strcmp(program_invocation_short_name, "gpupool") == 0;
}

size_t trace_host_threshold(void)
{
    const struct options *options = process_options();

    return options->trace[0] && !is_our_command() ? options->trace_host : TRACE_HOST_OFF;
}

/* Since glibc 2.32. */
extern char is_single_threaded __asm__("__libc_single_threaded") __attribute__((weak));

/* An atomic instruction waits for all the stores before it, and an event is little else. Returns
 * whether it took the lock: a lone thread needs none, and starts no other meanwhile. */
FAST_PATH bool lock_host(void)
{
    if (&is_single_threaded && is_single_threaded)
        return false;
    lock_acquire(&host_lock);
    return true;
}

void trace_host_allocate(uintptr_t address, size_t size, const void *caller)
{
    GUARDED;
    const struct options *options = process_options();
    struct trace_block block = {address, size, TRACE_KIND_HOST,
                                options->served & SERVE_HOST ? TRACE_POOLED : TRACE_FORWARDED};
    uint32_t site = trace_site(caller);

    bool is_locked = lock_host();
    if (likely(host->totals) || start()) {
        lane_allocate_by_address(host, occasion(NULL, site), &block);
        if (unlikely(!is_published) &&
            (options->trace_host == TRACE_HOST_ALL ||
             host->totals->allocated_bytes >= HOST_BYTES_WORTH_A_FILE) &&
            guard_is_owner())
            publish();
    }
    if (is_locked)
        lock_release(&host_lock);
}

__attribute__((flatten)) void trace_host_free(uintptr_t address)
{
    GUARDED;
    if (!load_acquire(&host->totals))
        return;

    bool is_locked = lock_host();
    lane_free_by_address(host, occasion(NULL, 0), address);
    if (is_locked)
        lock_release(&host_lock);
}

void trace_host_reserved(size_t bytes)
{
    GUARDED;
    lock_acquire(&host_lock);
    store_relaxed(&host_reserved, bytes);
    store_relaxed(&host_peak_reserved, size_max(host_peak_reserved, bytes));
    if (host->totals)
        lane_set_reserved(host, now(), bytes);
    lock_release(&host_lock);
}

void trace_mark(const char *name)
{
    GUARDED;
    if (is_or_gets_published())
        marks_add(&marks, &store, lanes, occasion(NULL, 0), name);
}

static bool save(const char *pattern, char path[PATH_MAX])
{
    if (!*pattern || !is_or_gets_published()) {
        errno = *pattern ? ENOMEM : ENOENT;
        return false;
    }
    if (!store_is_intact(&store)) {
        errno = ESTALE;
        return false;
    }
    if (!store_may_write_to(load_acquire(&store.size)))
        return false;

    int descriptor = store_recover_descriptor(&store);
    store_calibrate(&store);
    return descriptor >= 0 && path_expand(path, pattern, "", store.header) &&
           snapshot_save(descriptor, path, true);
}

bool trace_save(const char *pattern, char path[PATH_MAX])
{
    GUARDED;
    int saved_errno = errno, cancel_state;

    path[0] = '\0';
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    bool is_saved = save(pattern, path);
    pthread_setcancelstate(cancel_state, NULL);
    if (is_saved)
        errno = saved_errno;
    return is_saved;
}

struct trace_totals trace_totals(int lane)
{
    assert(lane >= 0 && lane < TRACE_LANES);

    const struct lane *totals = &lanes[lane];
    bool is_host = lane == TRACE_HOST_LANE;
    struct trace_totals sums = {0};

    if (!is_host || trace_host_threshold() != TRACE_HOST_OFF) {
        sums.live = load_relaxed(&totals->live_bytes);
        sums.peak_live = size_max(load_relaxed(&totals->peak_live_bytes), sums.live);
        sums.reserved = load_relaxed(&totals->reserved_bytes);
        sums.peak_reserved = load_relaxed(&totals->peak_reserved_bytes);
        sums.failures = load_relaxed(&totals->failures);
        sums.allocations = load_relaxed(&totals->allocations);
    }
    if (is_host) {
        sums.reserved = size_max(sums.reserved, load_relaxed(&host_reserved));
        sums.peak_reserved = size_max(sums.peak_reserved, load_relaxed(&host_peak_reserved));
    }
    sums.peak_reserved = size_max(sums.peak_reserved, sums.reserved);
    return sums;
}

void trace_after_fork_in_child(void)
{
    forget_parent();
    guard_after_fork_in_child();
}

static void print_summary(void)
{
    for (uint32_t lane = 0; lane < TRACE_LANES; lane++) {
        const struct file_lane *totals = load_acquire(&lanes[lane].totals);
        struct summary_line line = totals ? summary_line(lane, totals) : (struct summary_line){""};

        if (line.text[0])
            message(LOG_SUMMARY, "%s", line.text);
    }
    if (store.header->missed_allocations)
        message(LOG_SUMMARY, "%s", summary_of_missed(store.header).text);
    if (store.path[0])
        message(LOG_SUMMARY, "trace: %s", store.path);
}

/* Takes no lock: exit may be called from a signal handler that interrupted their holder. */
void trace_at_exit(void)
{
    bool wants_summary = process_options()->log >= LOG_SUMMARY;

    /* Such a handler has a mask that no hook saw. */
    guard_forget_mask();
    GUARDED;
    if (!guard_is_owner())
        return;
    store_relaxed(&has_exited, true);
    if (load_acquire(&host->totals)) {
        if (!store_is_intact(&store))
            return;
        store_calibrate(&store);
        commit(&store.header->exit_time, now());
        if (wants_summary)
            print_summary();
    } else if (wants_summary && load_relaxed(&host_peak_reserved)) {
        message(LOG_SUMMARY, "host: peak %s reserved", size_format(host_peak_reserved).text);
    }
}
