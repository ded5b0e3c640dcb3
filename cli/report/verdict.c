#include "cli/report/verdict.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/report/analysis.h"
#include "cli/report/census.h"
#include "cli/report/passes.h"
#include "cli/words.h"
#include "trace/read/array.h"

/* Below these, a finding in a run that never failed isn't worth anyone's time. */
#define SMALLEST_LEAK MIB
#define SMALLEST_SPIKE (32 * MIB)
#define SMALLEST_WASTE (128 * MIB)

/* The imports of a PyTorch job pile up host blocks for seconds, by the tens of megabytes. */
#define SMALLEST_HOST_LEAK_BESIDE_TENSORS (128 * MIB)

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

    if (lane_is_tensors(lane->number) && is_in_first_steps(lane, totals->peak_time))
        return (struct verdict){0};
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
    bool is_fragmented = shortage_of(lane) == SHORTAGE_FRAGMENTATION;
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

static bool is_worth_telling(const struct recorded_lane *lane, struct verdict leak)
{
    return leak.bytes >= size_max(SMALLEST_LEAK, lane->totals.peak_live_bytes / 100);
}

static struct verdict judge_survivor(const struct recorded_lane *lane, struct verdict leak,
                                     struct verdict spike)
{
    const struct file_lane *totals = &lane->totals;
    uint64_t waste = size_excess(totals->peak_reserved_bytes, totals->peak_live_bytes);

    if (is_worth_telling(lane, leak))
        return leak;
    if (has_gaps(lane) && !lane->is_expandable && totals->chunks_got >= FEWEST_CHUNKS &&
        waste >= size_max(SMALLEST_WASTE, totals->peak_live_bytes / 2)) {
        uint64_t trapped = size_max(slack_at(lane, AT_END).trapped_bytes,
                                    slack_at(lane, totals->peak_time).trapped_bytes);

        if (trapped >= waste / 2)
            return (struct verdict){.finding = FINDING_FRAGMENTATION, .bytes = trapped};
    }
    return spike;
}

/* The timeline and the idle memory are mostly the cache's, so they show no spike or fragmentation
 * of the other libraries. */
static struct verdict judge_outside(const struct recorded_lane *lane, struct verdict leak)
{
    const struct file_failure *failure = recorded_failure(lane);

    if (is_worth_telling(lane, leak) && (!failure || leak.bytes >= failure->size))
        return leak;
    if (!failure)
        return (struct verdict){0};
    return (struct verdict){.finding = FINDING_TOO_LARGE,
                            .site = failure->site,
                            .bytes = failure->live_bytes + size_min(failure->size, SIZE_LARGEST)};
}

static bool has_tensors(const struct recording *recording)
{
    for (uint32_t device = 0; device < TRACE_DEVICES; device++)
        if (recording->lanes[tensor_lane(device)])
            return true;
    return false;
}

static struct verdict judge(const struct recording *recording, const struct recorded_lane *lane)
{
    struct course course;
    struct verdict verdict;

    course_read(&course, recording, lane);

    struct growth growth = growth_find(recording, lane, &course);
    struct verdict leak = as_leak(&growth), none = {0};
    bool may_be_imports = lane->number == TRACE_HOST_LANE && has_tensors(recording) &&
                          leak.bytes < SMALLEST_HOST_LEAK_BESIDE_TENSORS;

    if (lane->tensors)
        verdict = judge_outside(lane, leak);
    else if (lane->totals.failures)
        verdict = judge_failure(lane, leak, as_spike(lane, &course));
    else
        verdict = judge_survivor(lane, may_be_imports ? none : leak, as_spike(lane, &course));
    verdict.is_outside = lane->tensors != NULL;
    verdict.growth = growth;
    return verdict;
}

struct verdict verdict_reach(const struct recording *recording, const struct recorded_lane *lane)
{
    const struct recorded_lane *device = recording->lanes[lane_device(lane->number)];
    const struct file_failure *failure = recorded_failure(lane);
    struct verdict verdict = judge(recording, recorded_own(lane));

    if (!failure || !device || device->tensors != lane)
        return verdict;

    struct verdict other = judge(recording, device->outside);
    bool is_cause = other.finding == FINDING_LEAK &&
                    other.bytes >= size_max(failure->size, failure->live_bytes / 4) &&
                    (verdict.finding != FINDING_LEAK || other.bytes > verdict.bytes);
    verdict_clear(is_cause ? &verdict : &other);
    return is_cause ? other : verdict;
}

uint32_t verdict_stack(const struct verdict *verdict, const struct recording *recording,
                       const struct recorded_lane *lane)
{
    if (verdict->is_outside)
        lane = recording->lanes[lane_device(lane->number)]->outside;

    const struct file_failure *failure = recorded_failure(lane);
    uint64_t earliest = verdict->finding == FINDING_LEAK ? verdict->growth.items->since : 0;
    if (failure && verdict->finding != FINDING_LEAK &&
        (verdict->finding == FINDING_FRAGMENTATION || failure->site == verdict->site))
        return failure->site;
    if (!verdict->site)
        return 0;
    return heaviest_stack(recording, lane, verdict->site,
                          earliest > lane->totals.peak_time ? AT_END : lane->totals.peak_time,
                          earliest);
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

static char *explain_leak(const struct verdict *verdict, const char *caller)
{
    const struct growth *growth = &verdict->growth;
    const struct grower *grower = growth->items;
    char rise[MARK_NAME_SIZE + 64] = "";

    if (growth->steps.rise_per_step && !verdict->is_outside)
        snprintf(rise, sizeof(rise), " Each \"%s\" begins with %s more live than the last.",
                 growth->steps.name, size_format(growth->steps.rise_per_step).text);
    return string_new(
        "A leak%s: %s has piled up %s in %s, and adds %s a second.%s%s",
        verdict->is_outside ? " outside PyTorch" : "", caller, size_format(grower->bytes).text,
        phrase_for_count(grower->blocks, "block").text, size_format(grower->bytes_per_second).text,
        rise,
        growth->may_be_loading ? " Hardly anything was freed meanwhile, so it may only be loading."
                               : "");
}

char *verdict_explain(const struct verdict *verdict, const struct recording *recording,
                      struct callers *callers)
{
    const char *caller = caller_or_unknown(callers, verdict->site);

    switch (verdict->finding) {
    case FINDING_LEAK:
        return explain_leak(verdict, caller);
    case FINDING_SPIKE:
        return string_new("A spike: at %s it needed %s more than the usual %s, mostly for %s.",
                          phrase_for_duration(recording_ns(recording, verdict->time)).text,
                          size_format(verdict->bytes).text, size_format(verdict->usual).text,
                          caller);
    case FINDING_FRAGMENTATION:
        return string_new("Fragmentation: %s was reserved but unused, in gaps between live blocks.",
                          size_format(verdict->bytes).text);
    case FINDING_TOO_LARGE:
        if (verdict->is_outside)
            return string_new("Too large: with PyTorch's cache, it needed %s at once to serve %s.",
                              size_format(verdict->bytes).text, caller);
        return string_new("Too large: it needed %s at once, the largest part for %s.",
                          size_format(verdict->bytes).text, caller);
    case FINDING_NONE:
        break;
    }
    return string_new(verdict->is_outside ? "No sign of a leak outside PyTorch."
                                          : "No sign of a leak, a spike or fragmentation.");
}
