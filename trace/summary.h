/* A lane's totals in a line, for the library and the command alike. Safe inside malloc. */
#ifndef TRACE_SUMMARY_H
#define TRACE_SUMMARY_H

#include "trace/format.h"

struct lane_name {
    char text[32];
};

/* "device 0", "tensors on device 0", "pinned" or "host". */
struct lane_name lane_name(uint32_t lane);

static inline uint64_t lane_allocations(const struct file_lane *totals)
{
    return totals->allocations[TRACE_POOLED] + totals->allocations[TRACE_DIRECT] +
           totals->allocations[TRACE_FORWARDED];
}

struct summary_line {
    char text[320];
};

/* Empty if nothing happened in the lane. */
struct summary_line summary_line(uint32_t lane, const struct file_lane *totals);

struct summary_line summary_of_missed(const struct file_header *header);

#endif
