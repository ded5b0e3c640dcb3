#include "trace/read/marks.h"

#include <stdlib.h>

#include "trace/read/array.h"

#define BATCH 256

/* The numbers of the marks that the file may hold, and the size of their ring. */
struct range {
    uint64_t first, end, slots;
};

static struct range range_of(const struct recording *recording)
{
    const struct file_header *header = &recording->layout.header;
    uint64_t slots = size_min(header->mark_slots, layout_count(&recording->layout, TABLE_MARKS, 0));
    uint64_t lost = size_min(marks_lost(recording), INT64_MAX);

    return (struct range){lost + 1, size_min(header->marks, lost + slots) + 1, slots};
}

uint64_t marks_lost(const struct recording *recording)
{
    return size_excess(recording->layout.header.marks, recording->layout.header.mark_slots);
}

static void read_marks(const struct recording *recording, enum table_type table, uint64_t first,
                       size_t count, struct file_mark *marks)
{
    layout_read_records(&recording->layout, recording->descriptor, table, 0, first, count, marks);
    for (size_t i = 0; i < count; i++)
        marks[i].name[MARK_NAME_SIZE - 1] = '\0';
}

struct file_mark mark_numbered(const struct recording *recording, uint64_t number)
{
    struct range range = range_of(recording);
    struct file_mark mark = {0};

    if (number >= range.first && number < range.end)
        read_marks(recording, TABLE_MARKS, (number - 1) % range.slots, 1, &mark);
    return mark.number == number ? mark : (struct file_mark){0};
}

/* A mark that is missing from the range was too new for the copy. */
static struct file_mark search(const struct recording *recording, uint64_t time)
{
    struct range range = range_of(recording);
    struct file_mark found = {0};

    while (range.first < range.end) {
        uint64_t middle = range.first + (range.end - range.first) / 2;
        struct file_mark mark = mark_numbered(recording, middle);

        if (mark.number && mark.time <= time) {
            found = mark;
            range.first = middle + 1;
        } else {
            range.end = middle;
        }
    }
    return found;
}

static struct file_mark find(const struct recording *recording, uint32_t lane,
                             enum kept_reason reason, uint64_t time)
{
    struct file_mark mark = search(recording, time);

    if (!mark.number)
        read_marks(recording, TABLE_KEPT_MARKS, (uint64_t)lane * KEPT_REASONS + reason, 1, &mark);
    return mark.number && mark.time <= time ? mark : (struct file_mark){0};
}

struct file_mark mark_at_end(const struct recording *recording)
{
    return search(recording, UINT64_MAX);
}

struct file_mark mark_at_peak(const struct recording *recording, const struct recorded_lane *lane)
{
    return find(recording, lane->number, KEPT_FOR_PEAK, lane->totals.peak_time);
}

/* A copy may have been told of a failure, and not of what led to it. */
struct file_mark mark_at_failure(const struct recording *recording,
                                 const struct recorded_lane *lane)
{
    const struct file_failure *failure = recorded_failure(lane);

    if (!failure || failure->time > lane->totals.last_time)
        return (struct file_mark){0};
    return find(recording, lane->number, KEPT_FOR_FAILURE, failure->time);
}

struct stretches {
    const struct recording *recording;
    const struct recorded_lane *lane;
    struct range unread;
    size_t next, count; /* in the batch */
    struct file_mark marks[BATCH];
    struct file_level levels[BATCH];
    struct file_mark ahead; /* the next to be returned; it has no number if there is none */
    struct file_level level_ahead;
};

static void read_batch(struct stretches *stretches)
{
    const struct recording *recording = stretches->recording;
    struct range unread = stretches->unread;
    uint64_t slot = (unread.first - 1) % unread.slots;

    stretches->next = 0;
    stretches->count = size_min(size_min(unread.end - unread.first, unread.slots - slot), BATCH);
    read_marks(recording, TABLE_MARKS, slot, stretches->count, stretches->marks);
    if (stretches->lane)
        layout_read_records(&recording->layout, recording->descriptor, TABLE_LEVELS,
                            stretches->lane->number, slot, stretches->count, stretches->levels);
}

/* A level that isn't the mark's own is one that the lane didn't have yet, or had no room for. */
static void look_ahead(struct stretches *stretches)
{
    while (stretches->unread.first < stretches->unread.end) {
        if (stretches->next == stretches->count)
            read_batch(stretches);

        uint64_t number = stretches->unread.first++;
        const struct file_level *level = &stretches->levels[stretches->next];
        const struct file_mark *mark = &stretches->marks[stretches->next++];
        if (mark->number == number && mark->time > stretches->ahead.time) {
            stretches->ahead = *mark;
            if (level->number == number)
                stretches->level_ahead = *level;
            return;
        }
    }
    stretches->ahead.number = 0;
}

struct stretches *stretches_open(const struct recording *recording,
                                 const struct recorded_lane *lane)
{
    struct stretches *stretches = array_new(1, sizeof(*stretches));

    stretches->recording = recording;
    stretches->lane = lane;
    stretches->unread = range_of(recording);
    look_ahead(stretches);
    return stretches;
}

void stretches_close(struct stretches *stretches)
{
    free(stretches);
}

bool stretches_next(struct stretches *stretches, struct stretch *stretch)
{
    if (!stretches->ahead.number)
        return false;
    stretch->mark = stretches->ahead;
    stretch->first_live = stretches->level_ahead.live_bytes;
    look_ahead(stretches);

    struct file_level after = stretches->level_ahead;
    stretch->is_last = !stretches->ahead.number;
    if (stretch->is_last && stretches->lane) {
        after.live_bytes = stretches->lane->totals.live_bytes;
        after.most_before = stretches->lane->totals.most_since_mark;
    }
    stretch->end = stretch->is_last ? size_max(stretches->recording->last_time, stretch->mark.time)
                                    : stretches->ahead.time;
    stretch->last_live = after.live_bytes;
    stretch->most_live =
        size_max(after.most_before, size_max(stretch->first_live, stretch->last_live));
    return true;
}
