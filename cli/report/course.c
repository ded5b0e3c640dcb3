#include "cli/report/course.h"

#include "base/clock.h"
#include "trace/read/array.h"

#define FEWEST_SPANS 4

void course_read(struct course *course, const struct recording *recording,
                 const struct recorded_lane *lane)
{
    course->count = recorded_timeline(recording, lane, course->spans, &course->span_ticks);
    course->skips_pauses = lane_is_tensors(lane->number);
    course->start = lane->totals.last_time;
    for (size_t i = 0; i < lane->block_count; i++)
        course->start = size_min(course->start, lane->blocks[i].born);
    for (size_t i = 0; i < course->count; i++)
        if (course->spans[i].most_live)
            course->start = size_min(course->start, (i + 1) * course->span_ticks - 1);
}

static size_t span_of(const struct course *course, uint64_t time)
{
    return size_min(time / course->span_ticks, course->count - 1);
}

const struct file_span *course_span(const struct course *course, uint64_t time)
{
    return &course->spans[span_of(course, time)];
}

uint64_t course_floor(const struct course *course, uint64_t from, uint64_t to)
{
    uint64_t least = course->spans[span_of(course, from)].least_live;

    for (size_t i = span_of(course, from); i < span_of(course, to); i++)
        least = size_min(least, course->spans[i].least_live);
    return least;
}

uint64_t course_ceiling(const struct course *course, uint64_t time)
{
    uint64_t most = 0;

    for (size_t i = 0; i < span_of(course, time); i++)
        most = size_max(most, course->spans[i].most_live);
    return most;
}

static bool is_skipped(const struct course *course, size_t span)
{
    return course->skips_pauses && course->spans[span].most_live == course->spans[span].least_live;
}

uint64_t course_last_rise(const struct course *course)
{
    size_t span = course->count - 1;

    while (span && course->spans[span].most_live <= course->spans[span - 1].last_live)
        span--;
    return span * course->span_ticks;
}

uint64_t course_length(const struct course *course, uint64_t time)
{
    uint64_t length = size_excess(time, course->start);

    for (size_t i = span_of(course, course->start) + 1; i < span_of(course, time); i++)
        if (is_skipped(course, i))
            length = size_excess(length, course->span_ticks);
    return length;
}

uint64_t course_usual(const struct course *course, uint64_t time)
{
    uint64_t levels[TIMELINE_SPANS];
    size_t count = 0;

    for (size_t i = span_of(course, course->start); i <= span_of(course, time); i++)
        if (!is_skipped(course, i))
            levels[count++] = course->spans[i].most_live;
    if (count < FEWEST_SPANS)
        return 0;
    array_sort(levels, count, sizeof(*levels), compare_numbers);
    return levels[(count - 1) * 9 / 10];
}

uint64_t present_time(const struct recording *recording)
{
    const struct file_header *header = &recording->layout.header;
    double ticks =
        (double)size_excess(clock_unix_ns(), header->start_unix_ns) / header->ns_per_tick;

    if (recording->ending != ENDING_RUNNING || !(ticks >= 0 && ticks < (double)INT64_MAX))
        return recording->last_time;
    return size_max(recording->last_time, (uint64_t)ticks);
}
