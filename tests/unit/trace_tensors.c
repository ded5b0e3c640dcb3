/* What only a lane of tensors has: frees that wait, and segments that are released in part. */
#include "base/size.h"
#include "tests/unit/trace_fixture.h"
#include "trace/lane.h"

#define LANE ((int)tensor_lane(0))
#define BASE ((uintptr_t)1 << 40)
#define PAGES 64

static const struct recorded_lane *read_lane(void)
{
    return open_whole(TRACE_FILE)->lanes[LANE];
}

static void grow(size_t page, size_t count)
{
    trace_grow(LANE, BASE + page * LANE_PAGE, count * LANE_PAGE);
}

static void release(size_t page, size_t count)
{
    trace_tensor_release(LANE, BASE + page * LANE_PAGE, count * LANE_PAGE);
}

static uint64_t pages(size_t page, size_t count)
{
    return (count < PAGES ? ((uint64_t)1 << count) - 1 : UINT64_MAX) << page;
}

/* The live chunks cover each page that has a bit in `expected` once, and no other. */
static void require_pages(uint64_t expected)
{
    const struct recorded_lane *lane = read_lane();
    uint64_t found = 0;

    for (const struct file_block *chunk = lane->blocks; chunk < lane->blocks + lane->block_count;
         chunk++) {
        if (!chunk->is_chunk || !block_is_live(chunk))
            continue;

        uint64_t covered = pages((chunk->address - BASE) / LANE_PAGE, chunk->size / LANE_PAGE);
        require(covered && !(found & covered));
        found |= covered;
    }
    ck_assert_uint_eq(found, expected);
    ck_assert_uint_eq(lane->totals.reserved_bytes, __builtin_popcountll(expected) * LANE_PAGE);
}

UNIT_TEST(a_range_is_released_from_the_start_the_middle_and_the_end_of_a_chunk)
{
    begin_tracing("1M");
    grow(0, 10);
    release(0, 2);
    require_pages(pages(2, 8));
    release(5, 1);
    require_pages(pages(2, 3) | pages(6, 4));
    release(8, 2);
    require_pages(pages(2, 3) | pages(6, 2));
    ck_assert_uint_eq(read_lane()->totals.peak_reserved_bytes, 10 * LANE_PAGE);
}

UNIT_TEST(a_range_may_span_chunks)
{
    begin_tracing("1M");
    grow(0, 4);
    grow(4, 2);
    grow(6, 4);
    release(3, 4);
    require_pages(pages(0, 3) | pages(7, 3));
}

UNIT_TEST(a_range_that_never_grew_releases_nothing)
{
    begin_tracing("1M");
    grow(0, 4);
    release(4, 1);
    release(40, 2);
    require_pages(pages(0, 4));
}

UNIT_LOOP_TEST(random_ranges_agree_with_a_bitmap, 4)
{
    uint64_t random = (uint64_t)_i, mapped = 0;

    begin_tracing("1M");
    for (int step = 0; step < 300; step++) {
        size_t page = random_below(&random, PAGES), most = 1 + random_below(&random, 16), count = 1;
        bool is_mapped = mapped >> page & 1;

        while (count < most && page + count < PAGES && (mapped >> (page + count) & 1) == is_mapped)
            count++;
        (is_mapped ? release : grow)(page, count);
        mapped ^= pages(page, count);
        require_pages(mapped);
    }
}

UNIT_TEST(a_tensor_is_live_until_its_free_completes)
{
    begin_tracing("1M");
    grow(0, 1);
    trace_tensor_allocate(LANE, NULL, BASE, 1000, 0);
    trace_tensor_request_free(LANE, NULL, BASE);
    trace_tensor_allocate(LANE, NULL, BASE + KIB, 30, 0);

    const struct file_lane *totals = &read_lane()->totals;
    ck_assert_uint_eq(totals->live_bytes, 1030);
    ck_assert_uint_eq(totals->pending_bytes, 1000);
    ck_assert_uint_eq(totals->frees, 0);

    trace_tensor_free(LANE, NULL, BASE);
    totals = &read_lane()->totals;
    ck_assert_uint_eq(totals->live_bytes, 30);
    ck_assert_uint_eq(totals->pending_bytes, 0);
    ck_assert_uint_eq(totals->peak_live_bytes, 1030);
    ck_assert_uint_eq(totals->pending_at_peak, 1000);
}

UNIT_TEST(only_the_first_request_to_free_a_live_tensor_counts)
{
    static const enum event_type expected[] = {EVENT_ALLOCATE, EVENT_FREE_REQUEST, EVENT_FREE};

    begin_tracing("1M");
    trace_tensor_request_free(LANE, NULL, BASE);
    trace_tensor_allocate(LANE, NULL, BASE, 1000, 0);
    trace_tensor_request_free(LANE, NULL, BASE + KIB);
    trace_tensor_request_free(LANE, NULL, BASE);
    trace_tensor_request_free(LANE, NULL, BASE);
    ck_assert_uint_eq(read_lane()->totals.pending_bytes, 1000);
    trace_tensor_free(LANE, NULL, BASE);
    trace_tensor_request_free(LANE, NULL, BASE);
    trace_tensor_free(LANE, NULL, BASE);

    struct event_list events = all_events(open_whole(TRACE_FILE));
    ck_assert_uint_eq(events.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        ck_assert_int_eq(events.items[i].type, expected[i]);
}

UNIT_TEST(a_reused_entry_is_not_pending)
{
    begin_tracing("1M");
    trace_tensor_allocate(LANE, NULL, BASE, MIB, 0);
    trace_tensor_free(LANE, NULL, BASE);
    for (int round = 0; round < 4; round++) {
        trace_tensor_allocate(LANE, NULL, BASE, 1000, 0);
        if (round % 2 == 0)
            trace_tensor_request_free(LANE, NULL, BASE);
        ck_assert_uint_eq(read_lane()->totals.pending_bytes, round % 2 ? 0 : 1000);
        trace_tensor_free(LANE, NULL, BASE);
        ck_assert_uint_eq(read_lane()->totals.pending_bytes, 0);
    }
}
