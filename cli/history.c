#include "cli/history.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/meta.h"
#include "cli/progress.h"
#include "trace/read/array.h"

struct held {
    struct event origin;
    uint64_t number;
    bool is_confirmed; /* by the lane's table of blocks */
};

/* By address. A block may begin where its chunk does, so the two are kept apart. */
struct holdings {
    struct map blocks, chunks;
};

struct history {
    struct recording *recording;
    const struct recorded_lane *lane;
    step_visitor *visit;
    void *context;

    uint64_t start; /* no event from this time on was lost */
    struct holdings live;
    struct depot depot;
    uint64_t count, live_bytes, reserved_bytes;
};

static bool is_beginning(const struct event *event)
{
    return event->type == EVENT_ALLOCATE || event->type == EVENT_GROW;
}

static bool is_ending(const struct event *event)
{
    return event->type == EVENT_FREE || event->type == EVENT_RELEASE;
}

static bool is_of_chunk(const struct event *event)
{
    return event->type == EVENT_GROW || event->type == EVENT_RELEASE;
}

static struct map *map_for(struct holdings *holdings, const struct event *event)
{
    return is_of_chunk(event) ? &holdings->chunks : &holdings->blocks;
}

static void holdings_clear(struct holdings *holdings)
{
    map_clear(&holdings->blocks);
    map_clear(&holdings->chunks);
}

static void for_each_event(struct history *history, const char *what,
                           void (*visit)(struct history *, const struct event *, void *),
                           void *context)
{
    struct progress progress = progress_start(what, history->recording->last_time);
    struct events *events = events_open(history->recording);

    for (struct event event; events_next(events, &event);) {
        bool has_address = event.address || !(is_beginning(&event) || is_ending(&event));

        progress_step(&progress, event.time);
        if (event.lane == history->lane->number && has_address)
            visit(history, &event, context);
    }
    events_close(events);
    progress_end(&progress);
}

static void emit(struct history *history, struct step step, const struct event *origin)
{
    uint64_t change = is_beginning(&step.event) ? origin->size : -origin->size;

    if (origin->type == EVENT_ALLOCATE)
        history->live_bytes += change;
    if (origin->type == EVENT_GROW ||
        (origin->type == EVENT_ALLOCATE && origin->source != TRACE_POOLED))
        history->reserved_bytes += change;
    step.live_bytes = history->live_bytes;
    step.reserved_bytes = history->reserved_bytes;
    history->visit(&step, history->context);
}

/* Ends whatever is at the event's address. */
static void end(struct history *history, struct event event)
{
    struct held *held = map_remove(map_for(&history->live, &event), event.address);

    if (!held)
        return;
    event.type = is_of_chunk(&event) ? EVENT_RELEASE : EVENT_FREE;
    event.size = held->origin.size;
    event.site = held->origin.site;
    event.source = held->origin.source;
    emit(history, (struct step){event, .origin = &held->origin, held->number}, &held->origin);
    depot_put(&history->depot, held);
}

static struct held *begin(struct history *history, struct event event)
{
    struct held *held = or_exit(depot_get(&history->depot));

    end(history, event);
    *held = (struct held){event, .number = ++history->count};

    struct map_entry *entry = or_exit(map_claim(map_for(&history->live, &event), event.address));
    entry->value = held;
    emit(history, (struct step){event, .number = held->number}, &event);
    return held;
}

static void request_free(struct history *history, struct event event)
{
    struct held *held = event.address ? map_get(&history->live.blocks, event.address) : NULL;

    if (!held || held->origin.is_pending)
        return;
    held->origin.is_pending = true;
    event.size = held->origin.size;
    event.site = held->origin.site;
    emit(history, (struct step){event, .origin = &held->origin, held->number}, &event);
}

static void tell_event(struct history *history, const struct event *event, void *context)
{
    (void)context;
    if (event->time < history->start)
        return;
    if (is_beginning(event))
        begin(history, *event);
    else if (is_ending(event))
        end(history, *event);
    else if (event->type == EVENT_FREE_REQUEST)
        request_free(history, *event);
    else
        emit(history, (struct step){.event = *event}, event);
}

/* A stream loses its oldest events first. */
static void find_start(struct history *history, const struct event *event, void *context)
{
    const struct file_stream *stream = event->stream;
    bool *is_seen = context;

    if (stream && !is_seen[stream - history->lane->streams]) {
        is_seen[stream - history->lane->streams] = true;
        if (stream->overwritten > stream->inherited)
            history->start = event->time;
    }
}

struct search {
    struct holdings seen; /* what began since the start, and is live */
    struct remains elders;
};

/* What ends without having begun is older than the start. */
static void find_elders(struct history *history, const struct event *event, void *context)
{
    struct search *search = context;
    struct map *seen = map_for(&search->seen, event);
    struct event origin = *event;

    if (event->time < history->start)
        return;
    if (is_beginning(event)) {
        struct map_entry *entry = or_exit(map_claim(seen, event->address));

        entry->value = search;
    } else if (is_ending(event) && !map_remove(seen, event->address)) {
        origin.type = is_of_chunk(event) ? EVENT_GROW : EVENT_ALLOCATE;
        array_append(search->elders.items, search->elders.count, origin);
    }
}

static struct event origin_of_block(const struct recorded_lane *lane,
                                    const struct file_block *block)
{
    return (struct event){.type = block->is_chunk ? EVENT_GROW : EVENT_ALLOCATE,
                          .time = block->born,
                          .lane = lane->number,
                          .stream = recorded_stream(lane, block->stream, block->born),
                          .address = block->address,
                          .size = block->size,
                          .kind = origin_kind(block->origin),
                          .source = origin_source(block->origin),
                          .site = block->site,
                          .thread = block->thread};
}

static int compare_origins(const void *first, const void *second)
{
    const struct event *a = first, *b = second;

    return a->address != b->address ? order_of(a->address, b->address) : order_of(b->type, a->type);
}

static void tell_elders(struct history *history)
{
    const struct recorded_lane *lane = history->lane;
    bool *is_seen = array_new(lane->stream_count, sizeof(*is_seen));
    struct search search = {0};

    for_each_event(history, "finding where the ring begins", find_start, is_seen);
    for_each_event(history, "finding older blocks", find_elders, &search);
    for (size_t i = 0; i < lane->block_count; i++)
        if (block_is_live(&lane->blocks[i]) && lane->blocks[i].born < history->start &&
            lane->blocks[i].address)
            array_append(search.elders.items, search.elders.count,
                         origin_of_block(lane, &lane->blocks[i]));

    array_sort(search.elders.items, search.elders.count, sizeof(struct event), compare_origins);
    for (size_t i = 0; i < search.elders.count; i++) {
        search.elders.items[i].time = history->start;
        begin(history, search.elders.items[i]);
    }
    free(search.elders.items);
    holdings_clear(&search.seen);
    free(is_seen);
}

static struct remains list_live(const struct history *history, bool with_confirmed)
{
    const struct map *maps[] = {&history->live.chunks, &history->live.blocks};
    struct remains remains = {0};

    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        for (size_t j = 0; j < maps[i]->capacity; j++) {
            const struct map_entry *entry = &maps[i]->entries[j];
            const struct held *held = entry->value;

            if (entry->key && (with_confirmed || !held->is_confirmed))
                array_append(remains.items, remains.count, held->origin);
        }
    }
    array_sort(remains.items, remains.count, sizeof(struct event), compare_origins);
    return remains;
}

/* A stream that has lost every page leaves no sign of when. The table has the truth at the end. */
static void settle(struct history *history)
{
    const struct recorded_lane *lane = history->lane;
    struct remains missing = {0};

    for (size_t i = 0; i < lane->block_count; i++) {
        struct event origin = origin_of_block(lane, &lane->blocks[i]);

        if (!block_is_live(&lane->blocks[i]) || !origin.address)
            continue;

        struct held *held = map_get(map_for(&history->live, &origin), origin.address);
        origin.is_pending = lane->blocks[i].is_pending;
        if (held && held->origin.size == origin.size) {
            held->is_confirmed = true;
            held->origin.is_pending = origin.is_pending;
        } else {
            array_append(missing.items, missing.count, origin);
        }
    }

    struct remains stale = list_live(history, false);
    for (size_t i = 0; i < stale.count; i++) {
        stale.items[i].time = lane->totals.last_time;
        end(history, stale.items[i]);
    }
    for (size_t i = 0; i < missing.count; i++) {
        missing.items[i].time = lane->totals.last_time;
        begin(history, missing.items[i]);
    }
    free(stale.items);
    free(missing.items);
}

struct remains history_tell(struct recording *recording, const struct recorded_lane *lane,
                            step_visitor *visit, void *context)
{
    struct history history = {recording, lane, visit, context,
                              .depot.record_size = sizeof(struct held)};

    if (lane->lost_events)
        tell_elders(&history);
    for_each_event(&history, "reading events", tell_event, NULL);
    if (lane->lost_events && !recording->damage.text[0])
        settle(&history);

    struct remains remains = list_live(&history, true);
    holdings_clear(&history.live);
    depot_clear(&history.depot);
    return remains;
}
