#include "cli/export/profile.h"

#include "cli/progress.h"
#include "trace/read/array.h"
#include "trace/read/events.h"

static void count(const struct export_job *job, struct tally *tallies, uint32_t site, uint64_t size)
{
    struct tally *tally = &tallies[recording_site(job->recording, site) ? site : 0];

    tally->blocks++;
    tally->bytes += size;
}

struct tally *profile_in_use(const struct export_job *job)
{
    const struct recorded_lane *lane = job->lanes[0];
    struct tally *tallies = array_new(profile_size(job), sizeof(*tallies));

    for (size_t i = 0; i < lane->block_count; i++) {
        const struct file_block *block = &lane->blocks[i];

        if (!block->is_chunk &&
            (job->is_at_end ? block_is_live(block) : block_was_live(block, lane->totals.peak_time)))
            count(job, tallies, block->site, block->size);
    }
    return tallies;
}

struct tally *profile_allocated(const struct export_job *job)
{
    struct progress progress = progress_start("reading events", job->recording->last_time);
    struct tally *tallies = array_new(profile_size(job), sizeof(*tallies));
    struct events *events = events_open(job->recording);

    for (struct event event; events_next(events, &event);) {
        progress_step(&progress, event.time);
        if (event.type == EVENT_ALLOCATE && event.lane == job->lanes[0]->number)
            count(job, tallies, event.site, event.size);
    }
    events_close(events);
    progress_end(&progress);
    return tallies;
}
