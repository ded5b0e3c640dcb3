/* One process in full. Given several, a table of them all, and then the one most in trouble. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/report/analysis.h"
#include "cli/report/report.h"
#include "cli/words.h"
#include "trace/read/array.h"
#include "trace/summary.h"

struct choice {
    bool has_table;
    char *name;
    struct recording *recording;
    uint64_t events;
};

static bool has_failed(const struct recorded_lane *lane)
{
    return lane && lane->totals.failures;
}

/* A failure outranks any peak, and a device's peak any other. */
static bool is_worse(const struct recorded_lane *a, const struct recorded_lane *b)
{
    if (!a || !b)
        return a != NULL;
    if (has_failed(a) != has_failed(b))
        return has_failed(a);
    if ((a->number < TRACE_DEVICES) != (b->number < TRACE_DEVICES))
        return a->number < TRACE_DEVICES;
    return a->totals.peak_live_bytes > b->totals.peak_live_bytes;
}

static const struct recorded_lane *worst_lane(const struct recording *recording)
{
    const struct recorded_lane *worst = NULL;

    for (size_t i = 0; i < TRACE_LANES; i++)
        if (lane_has_news(recording->lanes[i]) && is_worse(recording->lanes[i], worst))
            worst = recording->lanes[i];
    return worst;
}

#define ROW "%5s %8s  %-9s %10s %10s %10s  %s%s\n"

static void print_rows(const struct recording *recording)
{
    const struct file_header *header = &recording->layout.header;
    char rank[16] = "-", pid[16];

    if (header->rank >= 0)
        snprintf(rank, sizeof(rank), "%d", header->rank);
    snprintf(pid, sizeof(pid), "%d", header->pid);
    for (uint32_t i = 0; i < TRACE_LANES; i++) {
        const struct recorded_lane *lane = recording->lanes[i];

        if (lane_has_news(lane))
            printf(ROW, rank, pid, lane_name(i).text,
                   size_format(lane->totals.peak_live_bytes).text,
                   size_format(lane->totals.peak_reserved_bytes).text,
                   size_format(lane->totals.live_bytes).text, word_for_ending(recording->ending),
                   has_failed(lane) ? ", out of memory" : "");
    }
}

static bool consider(const char *name, struct recording *recording, void *context)
{
    struct choice *choice = context;
    uint64_t events = count_events(recording);

    if (choice->has_table && !choice->recording)
        printf(ROW, "rank", "pid", "memory", "peak live", "reserved", "at the end", "state", "");
    if (choice->has_table)
        print_rows(recording);
    if (choice->recording && !is_worse(worst_lane(recording), worst_lane(choice->recording)))
        return false;

    recording_close(choice->recording);
    free(choice->name);
    *choice = (struct choice){choice->has_table, make_printable(string_new("%s", name)), recording,
                              events};
    return true;
}

static void print_heading(struct recording *recording)
{
    static const char *const endings[] = {
        [ENDING_EXITED] = "exited after",
        [ENDING_RUNNING] = "still running; last event at",
        [ENDING_SAVED] = "saved while it ran; last event at",
        [ENDING_KILLED] = "killed, or left without calling exit; last event at",
    };
    struct file_header *header = &recording->layout.header;

    printf("%.200s\n", make_printable(header->command));
    if (header->rank >= 0)
        printf("rank %d, ", header->rank);
    printf("pid %d on %s: %s %s\n", header->pid, make_printable(header->host),
           endings[recording->ending],
           phrase_for_duration(recording_ns(recording, recording->last_time)).text);
    if (header->missed_allocations)
        puts(summary_of_missed(header).text);
    if (header->is_incomplete)
        puts("The trace could not grow, so some blocks or callers are missing from it.");
}

static void print_process(const struct choice *choice)
{
    struct recording *recording = choice->recording;
    struct callers *callers = callers_open(recording);
    const struct recorded_lane *worst = worst_lane(recording);

    print_heading(recording);
    if (worst)
        report_lane(recording, callers, worst);
    for (size_t i = 0; i < TRACE_LANES; i++)
        if (lane_has_news(recording->lanes[i]) && recording->lanes[i] != worst)
            report_lane(recording, callers, recording->lanes[i]);

    printf("\nThe trace holds %s", phrase_for_count(choice->events, "event").text);
    if (recording->lost_events)
        printf("; %s older ones were overwritten, and still count above",
               phrase_for_number(recording->lost_events).text);
    puts(".");
    callers_close(callers);
}

bool report_as_text(const struct trace_list *traces)
{
    struct choice choice = {.has_table = traces->count > 1};
    bool succeeded = traces_visit(traces, consider, &choice);

    if (!choice.recording)
        return false;
    if (choice.has_table)
        printf("\n%s: %s\n\n",
               has_failed(worst_lane(choice.recording)) ? "Out of memory" : "The highest peak",
               choice.name);
    print_process(&choice);
    recording_close(choice.recording);
    free(choice.name);
    return succeeded;
}
