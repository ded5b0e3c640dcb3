#include "cli/report/since.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/report/analysis.h"
#include "cli/traces.h"
#include "trace/read/array.h"

static bool keep(const char *name, struct recording *recording, void *context)
{
    struct copies *copies = context;

    (void)name;
    copies->items = array_extend(copies->items, copies->count, sizeof(struct recording *));
    copies->items[copies->count++] = recording;
    return true;
}

bool copies_open(struct copies *copies, const char *name)
{
    struct trace_list traces = {0};
    bool succeeded =
        traces_find(&traces, (char *[]){(char *)name, NULL}) && traces_visit(&traces, keep, copies);

    trace_list_clear(&traces);
    return succeeded;
}

void copies_close(struct copies *copies)
{
    for (size_t i = 0; i < copies->count; i++)
        recording_close(copies->items[i]);
    free(copies->items);
}

const struct recording *copies_match(const struct copies *copies, const struct recording *recording)
{
    const struct file_header *header = &recording->layout.header;
    const struct recording *own = NULL, *peer = NULL;
    size_t later = 0, peers = 0;

    for (size_t i = 0; i < copies->count; i++) {
        const struct recording *copy = copies->items[i];
        const struct file_header *other = &copy->layout.header;

        if (other->pid != header->pid || other->start_unix_ns != header->start_unix_ns) {
            peers += other->rank == header->rank;
            peer = other->rank == header->rank ? copy : peer;
        } else if (copy->last_time > recording->last_time) {
            later++;
        } else if (!own || copy->last_time > own->last_time) {
            own = copy;
        }
    }
    if (own || (!later && peers == 1))
        return own ? own : peer;
    if (copies->count)
        say(later ? "--since: the copy of pid %d is the later one; swap the two"
                  : "--since: no copy is of pid %d, or is the only one of its rank",
            header->pid);
    return NULL;
}

static void add_holders(struct changes *changes, struct callers *callers, struct holders holders,
                        bool are_earlier)
{
    for (size_t i = 0; i < holders.count; i++) {
        const struct holder *holder = &holders.items[i];
        struct change change = {.caller =
                                    string_new("%s", caller_or_unknown(callers, holder->site))};

        *(are_earlier ? &change.earlier_bytes : &change.bytes) = holder->bytes;
        *(are_earlier ? &change.earlier_blocks : &change.blocks) = holder->blocks;
        array_append(changes->items, changes->count, change);
    }
    free(holders.items);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct change *)a)->caller, ((const struct change *)b)->caller);
}

static int compare_gains(const void *first, const void *second)
{
    const struct change *a = first, *b = second;
    int order =
        order_of((int64_t)(b->bytes - b->earlier_bytes), (int64_t)(a->bytes - a->earlier_bytes));

    return order ? order : compare_names(a, b);
}

static void merge_namesakes(struct changes *changes)
{
    size_t kept = 0;

    array_sort(changes->items, changes->count, sizeof(struct change), compare_names);
    for (size_t i = 0; i < changes->count;) {
        struct change sum = changes->items[i++];

        for (; i < changes->count && compare_names(&sum, &changes->items[i]) == 0; i++) {
            sum.bytes += changes->items[i].bytes;
            sum.blocks += changes->items[i].blocks;
            sum.earlier_bytes += changes->items[i].earlier_bytes;
            sum.earlier_blocks += changes->items[i].earlier_blocks;
            free(changes->items[i].caller);
        }
        if (sum.bytes != sum.earlier_bytes || sum.blocks != sum.earlier_blocks)
            changes->items[kept++] = sum;
        else
            free(sum.caller);
    }
    changes->count = kept;
}

static struct changes compare(const struct recording *earlier, struct holders before,
                              struct callers *callers, struct holders after)
{
    struct callers *earlier_callers = callers_open(earlier);
    struct changes changes = {.earlier_bytes = before.bytes};

    add_holders(&changes, earlier_callers, before, true);
    add_holders(&changes, callers, after, false);
    callers_close(earlier_callers);
    merge_namesakes(&changes);
    array_sort(changes.items, changes.count, sizeof(struct change), compare_gains);
    return changes;
}

struct changes changes_since(const struct recording *earlier, struct callers *callers,
                             const struct recorded_lane *lane)
{
    const struct recorded_lane *before = earlier->lanes[lane->number];

    if (before && lane->tensors && !lane->outside)
        before = recorded_own(before);
    return compare(earlier, before ? holders_at_end(before) : (struct holders){0}, callers,
                   holders_at_end(lane));
}

struct changes changes_between_peaks(const struct recording *other,
                                     const struct recorded_lane *other_lane,
                                     struct callers *callers, const struct recorded_lane *lane)
{
    return compare(other, holders_at_peak(other_lane), callers, holders_at_peak(lane));
}

void changes_clear(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].caller);
    free(changes->items);
}

struct size_text format_change(uint64_t earlier, uint64_t later)
{
    struct size_text change = {"0"};

    if (earlier != later)
        snprintf(change.text, sizeof(change.text), "%c%.14s", later > earlier ? '+' : '-',
                 size_format(later > earlier ? later - earlier : earlier - later).text);
    return change;
}
