#include "cli/report/verdict.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/report/analysis.h"
#include "cli/report/census.h"
#include "cli/words.h"
#include "trace/read/array.h"

/* Below these, a finding in a run that never failed isn't worth anyone's time. */
#define SMALLEST_LEAK MIB
#define SMALLEST_SPIKE (32 * MIB)
#define SMALLEST_WASTE (128 * MIB)

/* Fewer frees, and there has been no usual work for a spike to stand out from. */
#define FEWEST_FREES 16

/* Fewer chunks, and idle memory is only that of a large chunk which the user asked for. */
#define FEWEST_CHUNKS 4

static uint32_t largest_holder(struct holders holders)
{
    uint32_t site = holders.count ? holders.items->site : 0;

    free(holders.items);
    return site;
}

static int compare_youth(const void *a, const void *b)
{
    return order_of(((const struct file_block *)b)->born, ((const struct file_block *)a)->born);
}

/* Who allocated most of the last `bytes` that led up to the peak. */
static uint32_t raiser_of_peak(const struct recorded_lane *lane, uint64_t bytes)
{
    uint64_t time = lane->totals.peak_time, earliest = time;
    size_t count;
    struct file_block *blocks = blocks_at(lane, time, &count);

    array_sort(blocks, count, sizeof(*blocks), compare_youth);
    for (size_t i = 0; i < count && bytes; i++) {
        bytes = size_excess(bytes, blocks[i].size);
        earliest = blocks[i].born;
    }
    free(blocks);
    return largest_holder(holders_born_since(lane, time, earliest));
}

static struct verdict as_leak(const struct growth *growth)
{
    if (!growth->count)
        return (struct verdict){0};
    return (struct verdict){
        .finding = FINDING_LEAK, .site = growth->items->site, .bytes = growth->bytes};
}

/* A quarter above the usual is a spike if it brought a failure; otherwise it takes a half. */
static struct verdict as_spike(const struct recorded_lane *lane, const struct course *course)
{
    const struct file_lane *totals = &lane->totals;
    const struct file_failure *failure = recorded_failure(lane);
    uint64_t demand = failure ? failure->live_bytes + size_min(failure->size, SIZE_LARGEST)
                              : totals->peak_live_bytes;
    uint64_t usual = course_usual(course, totals->last_time), excess = size_excess(demand, usual);

    if (!usual || totals->frees < FEWEST_FREES ||
        excess < (failure ? usual / 4 : size_max(usual / 2, SMALLEST_SPIKE)))
        return (struct verdict){0};
    return (struct verdict){
        .finding = FINDING_SPIKE,
        .site =
            failure && failure->size >= excess / 2 ? failure->site : raiser_of_peak(lane, excess),
        .bytes = excess,
        .usual = usual,
        .time = failure ? failure->time : totals->peak_time,
    };
}

/* Memory that is nearly full always has some idle scraps, and something always comes last, so a
 * large cause is looked for before a merely sufficient one. */
static struct verdict judge_failure(const struct recorded_lane *lane, struct verdict leak,
                                    struct verdict spike)
{
    const struct file_failure *failure = recorded_failure(lane);
    bool is_fragmented = shortage_of(failure) == SHORTAGE_FRAGMENTATION;
    struct verdict scattered = {.finding = FINDING_FRAGMENTATION,
                                .bytes = size_excess(failure->reserved_bytes, failure->live_bytes)};

    if (leak.finding && leak.bytes >= size_max(failure->live_bytes / 4, spike.bytes))
        return leak;
    if (is_fragmented && !idle_is_scraps(failure))
        return scattered;
    if (spike.finding)
        return spike;
    if (leak.finding && leak.bytes >= size_min(failure->size, failure->live_bytes / 10))
        return leak;
    return (struct verdict){
        .finding = FINDING_TOO_LARGE,
        .site = failure->size >= failure->live_bytes ? failure->site
                                                     : largest_holder(holders_at_peak(lane)),
        .bytes = failure->live_bytes + size_min(failure->size, SIZE_LARGEST),
    };
}

static struct verdict judge_survivor(const struct recorded_lane *lane, struct verdict leak,
                                     struct verdict spike)
{
    const struct file_lane *totals = &lane->totals;
    uint64_t waste = size_excess(totals->peak_reserved_bytes, totals->peak_live_bytes);

    if (leak.bytes >= size_max(SMALLEST_LEAK, totals->peak_live_bytes / 100))
        return leak;
    if (lane->number != TRACE_HOST_LANE && totals->chunks_got >= FEWEST_CHUNKS &&
        waste >= size_max(SMALLEST_WASTE, totals->peak_live_bytes / 2)) {
        uint64_t trapped = size_max(slack_at(lane, AT_END).trapped_bytes,
                                    slack_at(lane, totals->peak_time).trapped_bytes);

        if (trapped >= waste / 2)
            return (struct verdict){.finding = FINDING_FRAGMENTATION, .bytes = trapped};
    }
    return spike;
}

struct verdict verdict_reach(const struct recording *recording, const struct recorded_lane *lane)
{
    struct course course;

    course_read(&course, recording, lane);

    struct growth growth = growth_find(recording, lane, &course);
    struct verdict leak = as_leak(&growth), spike = as_spike(lane, &course);
    struct verdict verdict = lane->totals.failures ? judge_failure(lane, leak, spike)
                                                   : judge_survivor(lane, leak, spike);
    verdict.growth = growth;
    return verdict;
}

void verdict_clear(struct verdict *verdict)
{
    free(verdict->growth.items);
    *verdict = (struct verdict){0};
}

const char *word_for_finding(enum finding finding)
{
    static const char *const words[] = {[FINDING_NONE] = "none",
                                        [FINDING_LEAK] = "leak",
                                        [FINDING_SPIKE] = "spike",
                                        [FINDING_FRAGMENTATION] = "fragmentation",
                                        [FINDING_TOO_LARGE] = "too-large"};

    return words[finding];
}

static char *explain_leak(const struct growth *growth, const char *caller)
{
    const struct grower *grower = growth->items;
    char rise[MARK_NAME_SIZE + 64] = "";

    if (growth->steps.rise_per_step)
        snprintf(rise, sizeof(rise), " Each \"%s\" begins with %s more live than the last.",
                 growth->steps.name, size_format(growth->steps.rise_per_step).text);
    return string_new(
        "A leak: %s has piled up %s in %s, and adds %s a second.%s%s", caller,
        size_format(grower->bytes).text, phrase_for_count(grower->blocks, "block").text,
        size_format(grower->bytes_per_second).text, rise,
        growth->may_be_loading ? " Hardly anything was freed meanwhile, so it may only be loading."
                               : "");
}

char *verdict_explain(const struct verdict *verdict, const struct recording *recording,
                      struct callers *callers)
{
    const char *caller = caller_or_unknown(callers, verdict->site);

    switch (verdict->finding) {
    case FINDING_LEAK:
        return explain_leak(&verdict->growth, caller);
    case FINDING_SPIKE:
        return string_new("A spike: at %s it needed %s more than the usual %s, mostly for %s.",
                          phrase_for_duration(recording_ns(recording, verdict->time)).text,
                          size_format(verdict->bytes).text, size_format(verdict->usual).text,
                          caller);
    case FINDING_FRAGMENTATION:
        return string_new("Fragmentation: %s was reserved but unused, in gaps between live blocks.",
                          size_format(verdict->bytes).text);
    case FINDING_TOO_LARGE:
        return string_new("Too large: it needed %s at once, the largest part for %s.",
                          size_format(verdict->bytes).text, caller);
    case FINDING_NONE:
        break;
    }
    return string_new("No sign of a leak, a spike or fragmentation.");
}
