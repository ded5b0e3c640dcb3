#include "cli/report/census.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cli/report/course.h"
#include "trace/read/array.h"

static void add_to_band(struct bands *bands, uint64_t measure, uint64_t bytes)
{
    struct band *band = bands->items;

    while (band < bands->items + BANDS - 1 && measure >= band->bound)
        band++;
    band->bytes += bytes;
    band->blocks++;
}

static struct bands bands_under(const uint64_t bounds[BANDS - 1])
{
    struct bands bands = {0};

    for (size_t i = 0; i < BANDS; i++)
        bands.items[i].bound = i < BANDS - 1 ? bounds[i] : UINT64_MAX;
    return bands;
}

struct bands ages_at_end(const struct recording *recording, const struct recorded_lane *lane)
{
    const uint64_t second = NS_PER_SECOND, now = present_time(recording);
    struct bands bands = bands_under(
        (uint64_t[]){second / 10, second, 10 * second, 60 * second, 600 * second, 3600 * second});

    for (size_t i = 0; i < lane->block_count; i++) {
        const struct file_block *block = &lane->blocks[i];

        if (!block->is_chunk && block_is_live(block))
            add_to_band(&bands, recording_ns(recording, size_excess(now, block->born)),
                        block->size);
    }
    return bands;
}

struct bands sizes_at_peak(const struct recorded_lane *lane)
{
    struct bands bands =
        bands_under((uint64_t[]){4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB, 4 * GIB});

    for (size_t i = 0; i < lane->block_count; i++) {
        const struct file_block *block = &lane->blocks[i];

        if (!block->is_chunk && block_was_live(block, lane->totals.peak_time))
            add_to_band(&bands, block->size, block->size);
    }
    return bands;
}

struct range {
    uint64_t start, end;
};

struct ranges {
    struct range *items;
    size_t count;
};

static int compare_ranges(const void *a, const void *b)
{
    return order_of(((const struct range *)a)->start, ((const struct range *)b)->start);
}

static struct ranges pool_ranges(const struct recorded_lane *lane, uint64_t time, bool of_chunks)
{
    struct ranges ranges = {0};

    for (size_t i = 0; i < lane->block_count; i++) {
        const struct file_block *block = &lane->blocks[i];
        struct range range = {block->address, block->address + block->size};

        if (!block->is_chunk != of_chunks && block_was_live(block, time) &&
            (of_chunks || origin_source(block->origin) == TRACE_POOLED))
            array_append(ranges.items, ranges.count, range);
    }
    array_sort(ranges.items, ranges.count, sizeof(struct range), compare_ranges);
    return ranges;
}

static void add_gap(struct slack *slack, uint64_t from, uint64_t to)
{
    slack->trapped_bytes += size_excess(to, from);
    slack->largest_gap = size_max(slack->largest_gap, size_excess(to, from));
}

/* In an arena, a block may run on from one chunk into the next. */
struct slack slack_at(const struct recorded_lane *lane, uint64_t time)
{
    struct ranges chunks = pool_ranges(lane, time, true), blocks = pool_ranges(lane, time, false);
    struct slack slack = {0};
    uint64_t covered = 0;
    size_t next = 0;

    for (size_t i = 0; i < chunks.count; i++) {
        struct range chunk = chunks.items[i];
        uint64_t trapped_before = slack.trapped_bytes;

        for (; next < blocks.count && blocks.items[next].start < chunk.end; next++) {
            add_gap(&slack, size_max(covered, chunk.start), blocks.items[next].start);
            covered = size_max(covered, blocks.items[next].end);
        }
        if (covered > chunk.start)
            add_gap(&slack, covered, chunk.end);
        else
            slack.spare_bytes += chunk.end - chunk.start;
        slack.trapping_chunks += slack.trapped_bytes > trapped_before;
    }
    free(chunks.items);
    free(blocks.items);
    return slack;
}
