#include "cli/report/advice.h"

#include "base/clock.h"
#include "cli/caches.h"
#include "cli/report/analysis.h"

static const char *const remedies[] = {
    [FINDING_LEAK] = "Find what keeps these blocks, such as a list, a cache with no bound, or a "
                     "tensor saved with its graph. With more memory it would only fail later.",
    [FINDING_SPIKE] = "Look at what the program did at that moment, such as a long input, an "
                      "evaluation or a checkpoint, and bound it or split it.",
    [FINDING_FRAGMENTATION] = "Allocate what lives long before what doesn't, and round sizes that "
                              "vary to a few. GPUPOOL_INITIAL makes one large chunk, in which "
                              "gaps can merge.",
    [FINDING_TOO_LARGE] = "Shrink the largest holders at the peak, as with a smaller batch, or "
                          "give the program more memory.",
};

static void add(struct advice *advice, const char *topic, const char *text)
{
    advice->tips[advice->count++] = (struct tip){topic, text};
}

/* A lone native frame is all that GPUPOOL_STACKS=caller records. */
static bool lacks_stack(const struct file_site *site)
{
    return !site || (site->type == SITE_NATIVE && !site->caller);
}

struct advice advice_for(const struct recording *recording, const struct recorded_lane *lane,
                         const struct verdict *verdict)
{
    const struct file_failure *failure = recorded_failure(lane);
    uint64_t run_ns = recording_ns(recording, recording->last_time);
    struct advice advice = {0};
    const char *segments = cache_advice(recording, lane);

    if (segments)
        add(&advice, "segments", segments);
    if (verdict->finding)
        add(&advice, word_for_finding(verdict->finding), remedies[verdict->finding]);
    if (failure && verdict->finding != FINDING_LEAK && shortage_of(failure) == SHORTAGE_LIMIT &&
        failure->driver_free >= failure->size)
        add(&advice, "limit",
            "There was room beyond the cap: a higher limit would have let this "
            "request through.");
    if (verdict->finding && verdict->finding != FINDING_FRAGMENTATION && !recording->is_imported &&
        lacks_stack(recording_site(recording, verdict->site)))
        add(&advice, "stacks",
            "For the whole stack, with Python's file and line, run again with --stacks full "
            "(GPUPOOL_STACKS=full).");
    if (lane->totals.stall_ns >= size_max(run_ns / 20, NS_PER_SECOND / 10))
        add(&advice, "stalls",
            "Much of the run went in waiting for the device in cudaFree. With "
            "GPUPOOL_FREE=deferred it returns at once.");
    return advice;
}
