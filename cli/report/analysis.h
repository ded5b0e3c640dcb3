/* What a report says, worked out once for its text and its JSON. */
#ifndef CLI_REPORT_ANALYSIS_H
#define CLI_REPORT_ANALYSIS_H

#include "trace/read/recording.h"

/* The blocks that one site allocated. */
struct holder {
    uint32_t site;
    uint64_t bytes, blocks, largest;
    uint64_t oldest, newest; /* times of birth */
};

/* The live blocks at one moment. */
struct holders {
    struct holder *items; /* the most bytes first */
    size_t count;
    uint64_t bytes, blocks;
};

struct holders holders_at_peak(const struct recorded_lane *lane);
struct holders holders_at_end(const struct recorded_lane *lane);

/* Why a request was refused. */
enum shortage {
    SHORTAGE_LIMIT,         /* GPUPOOL_LIMIT left less than the driver had */
    SHORTAGE_FRAGMENTATION, /* there was enough, but not in one piece that could be used */
    SHORTAGE_FULL,
};

enum shortage shortage_of(const struct file_failure *failure);

/* Returns the streams on which anything was allocated or freed, the highest peak first, for free.
 */
struct file_stream *streams_in_use(const struct recorded_lane *lane, size_t *count);

/* Reads every event, which also finds any damage among them. */
uint64_t count_events(struct recording *recording);

/* False if the lane exists only because another does. */
bool lane_has_news(const struct recorded_lane *lane);

#endif
