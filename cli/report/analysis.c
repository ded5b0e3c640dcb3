#include "cli/report/analysis.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "cli/progress.h"
#include "trace/read/array.h"
#include "trace/read/events.h"
#include "trace/summary.h"

static int compare_holders(const void *first, const void *second)
{
    const struct holder *a = first, *b = second;

    return a->bytes != b->bytes ? order_of(b->bytes, a->bytes) : order_of(a->site, b->site);
}

/* `places` has each site's index plus one, under the site plus one. */
static struct holder *holder_for(struct holders *holders, struct map *places, uint32_t site)
{
    uintptr_t key = (uintptr_t)site + 1, place = (uintptr_t)map_get(places, key);

    if (!place) {
        struct holder holder = {.site = site, .oldest = UINT64_MAX};

        array_append(holders->items, holders->count, holder);
        place = holders->count;
        map_put(places, key, (void *)place);
    }
    return &holders->items[place - 1];
}

struct holders holders_born_between(const struct recorded_lane *lane, uint64_t time,
                                    uint64_t earliest, uint64_t latest)
{
    struct holders holders = {0};
    struct map places = {0};

    for (size_t i = 0; i < lane->block_count; i++) {
        const struct file_block *block = &lane->blocks[i];

        if (block->is_chunk || !block_was_live(block, time) || block->born < earliest ||
            block->born > latest)
            continue;

        struct holder *holder = holder_for(&holders, &places, block->site);
        holder->bytes += block->size;
        holder->blocks++;
        holder->largest = size_max(holder->largest, block->size);
        holder->oldest = size_min(holder->oldest, block->born);
        holder->newest = size_max(holder->newest, block->born);
        holders.bytes += block->size;
        holders.blocks++;
    }
    map_clear(&places);
    array_sort(holders.items, holders.count, sizeof(struct holder), compare_holders);
    return holders;
}

struct holders holders_born_since(const struct recorded_lane *lane, uint64_t time,
                                  uint64_t earliest)
{
    return holders_born_between(lane, time, earliest, time);
}

struct holders holders_at_peak(const struct recorded_lane *lane)
{
    return holders_born_since(lane, lane->totals.peak_time, 0);
}

struct holders holders_at_end(const struct recorded_lane *lane)
{
    return holders_born_since(lane, AT_END, 0);
}

struct file_block *blocks_at(const struct recorded_lane *lane, uint64_t time, size_t *count)
{
    struct file_block *blocks = array_new(lane->block_count, sizeof(*blocks));

    *count = 0;
    for (size_t i = 0; i < lane->block_count; i++)
        if (!lane->blocks[i].is_chunk && block_was_live(&lane->blocks[i], time))
            blocks[(*count)++] = lane->blocks[i];
    return blocks;
}

void merge_callers(struct recording *recording, struct callers *callers)
{
    for (size_t i = 0; i < TRACE_LANES; i++) {
        struct recorded_lane *lane = recording->lanes[i];

        for (size_t j = 0; lane && j < lane->block_count; j++)
            lane->blocks[j].site = callers_group(callers, lane->blocks[j].site);
    }
}

uint32_t heaviest_stack(const struct recording *recording, const struct recorded_lane *lane,
                        uint32_t site, uint64_t time, uint64_t earliest)
{
    uint64_t *bytes = array_new(recording->site_count + 1, sizeof(*bytes)), most = 0;
    uint32_t heaviest = site;

    for (const struct file_block *it = lane->blocks; it < lane->blocks + lane->block_count; it++) {
        uint32_t stack = recorded_stack(it);

        if (it->is_chunk || it->site != site || it->born < earliest || !block_was_live(it, time) ||
            !recording_site(recording, stack))
            continue;
        bytes[stack] += it->size;
        if (bytes[stack] > most) {
            most = bytes[stack];
            heaviest = stack;
        }
    }
    free(bytes);
    return heaviest;
}

/* Unless the idle memory would have made up the difference, the tighter bound is to blame. */
enum shortage shortage_of(const struct recorded_lane *lane)
{
    const struct file_failure *failure = recorded_failure(lane);
    uint64_t idle = size_excess(failure->reserved_bytes, failure->live_bytes);
    uint64_t under_cap = size_excess(failure->limit, failure->reserved_bytes);

    if (idle && size_excess(failure->size, idle) <= size_min(failure->driver_free, under_cap))
        return SHORTAGE_FRAGMENTATION;
    return under_cap < failure->driver_free ? SHORTAGE_LIMIT : SHORTAGE_FULL;
}

struct diagnosis diagnosis_of(const struct recorded_lane *lane)
{
    return cause_find(recorded_failure(lane), &lane->totals.cache_at_failure,
                      lane->totals.outside_at_failure);
}

uint64_t allocations_since_failure(const struct recorded_lane *lane)
{
    uint64_t request = lane->totals.cache_at_failure.request;

    return request ? size_excess(lane_allocations(&lane->totals), request - 1) : 0;
}

static int compare_streams(const void *first, const void *second)
{
    const struct file_stream *a = first, *b = second;

    if (a->peak_live_bytes != b->peak_live_bytes)
        return order_of(b->peak_live_bytes, a->peak_live_bytes);
    return order_of(a->number, b->number);
}

struct file_stream *streams_in_use(const struct recorded_lane *lane, size_t *count)
{
    struct file_stream *streams = array_new(lane->stream_count, sizeof(*streams));

    *count = 0;
    for (size_t i = 0; i < lane->stream_count; i++)
        if (lane->streams[i].opened && (lane->streams[i].allocations || lane->streams[i].frees))
            streams[(*count)++] = lane->streams[i];
    array_sort(streams, *count, sizeof(*streams), compare_streams);
    return streams;
}

uint64_t outside_at_end(const struct recording *recording, const struct recorded_lane *lane)
{
    const struct recorded_lane *device = recording->lanes[lane_device(lane->number)];

    if (!device || !device->outside)
        return device ? size_excess(device->totals.reserved_bytes, lane->totals.reserved_bytes) : 0;
    return device->outside->totals.live_bytes +
           size_excess(device->totals.reserved_bytes, device->totals.live_bytes);
}

uint64_t retries_of(const struct recording *recording, const struct recorded_lane *lane)
{
    const struct recorded_lane *device = recording->lanes[lane_device(lane->number)];

    return device ? device->totals.retries : 0;
}

static int compare_pools(const void *first, const void *second)
{
    const struct file_stream *a = first, *b = second;

    return memcmp(a->pool, b->pool, sizeof(a->pool));
}

struct private_pools private_pools_of(const struct recorded_lane *lane)
{
    struct private_pools pools = {0};
    size_t count;
    struct file_stream *streams = streams_in_use(lane, &count);

    array_sort(streams, count, sizeof(*streams), compare_pools);
    for (size_t i = 0; i < count; i++) {
        if (stream_is_private(&streams[i])) {
            pools.count += !i || compare_pools(&streams[i - 1], &streams[i]);
            pools.live_bytes += streams[i].live_bytes;
        }
    }
    for (const struct file_block *it = lane->blocks; it < lane->blocks + lane->block_count; it++)
        if (!it->is_chunk && block_was_live(it, lane->totals.peak_time) &&
            stream_is_private(recorded_stream(lane, it->stream, it->born)))
            pools.bytes_at_peak += it->size;
    free(streams);
    return pools;
}

/* As many as the file has room for. */
static uint64_t most_events(const struct layout *layout)
{
    uint64_t pages = 0;

    for (size_t i = 0; i < layout->extent_count; i++)
        if (layout->extents[i].table == TABLE_PAGES)
            pages += layout->extents[i].count;
    return pages * PAGE_EVENTS;
}

uint64_t count_events(struct recording *recording)
{
    struct progress progress = progress_start("reading events", most_events(&recording->layout));
    struct events *events = events_open(recording);
    struct event event;
    uint64_t count = 0;

    while (events_next(events, &event))
        progress_step(&progress, ++count);
    progress_end(&progress);
    events_close(events);
    return count;
}

bool lane_has_news(const struct recorded_lane *lane)
{
    return lane && (lane_allocations(&lane->totals) || lane->totals.failures ||
                    lane->totals.retries || lane->totals.peak_reserved_bytes || lane->block_count);
}
