/* What a program can ask of its own trace: a copy, and the running totals. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/trace_fixture.h"

static void expect_copy(const char *path, uint64_t live_bytes)
{
    struct recording *recording = open_whole(path);

    ck_assert_int_eq(recording->ending, ENDING_SAVED);
    ck_assert_uint_eq(recording->lanes[0] ? recording->lanes[0]->totals.live_bytes : 0, live_bytes);
}

UNIT_TEST(a_trace_in_memory_is_saved_even_while_it_is_empty)
{
    char path[PATH_MAX], suffix[32];

    begin_tracing("1M");
    unsetenv("GPUPOOL_TRACE");
    errno = EDOM;
    ck_assert(trace_save("empty.trace", path));
    ck_assert_int_eq(errno, EDOM);
    ck_assert_str_eq(path, "empty.trace");
    expect_copy(path, 0);

    allocate_on(NULL, 1, 100);
    ck_assert(trace_save("new/directory/", path));
    snprintf(suffix, sizeof(suffix), "-%d.trace", getpid());
    ck_assert(strstr(path, "new/directory/") == path && strstr(path, suffix));
    expect_copy(path, 100);
}

UNIT_TEST(saving_overwrites_neither_the_live_trace_nor_an_earlier_copy)
{
    char path[PATH_MAX];

    begin_tracing("1M");
    allocate_on(NULL, 1, 100);
    ck_assert(trace_save(TRACE_FILE, path));
    ck_assert_str_ne(path, TRACE_FILE);
    ck_assert(trace_save("copy", path));
    allocate_on(NULL, 2, 100);
    ck_assert(trace_save("copy", path));
    expect_copy("copy.1", 100);
    expect_copy("copy", 200);

    struct recording *live = open_whole(TRACE_FILE);
    ck_assert_int_eq(live->ending, ENDING_RUNNING);
    ck_assert_uint_eq(live->lanes[0]->totals.live_bytes, 200);
}

UNIT_TEST(a_save_that_fails_says_why_and_leaves_nothing)
{
    char path[PATH_MAX];
    struct rlimit limit;

    begin_tracing("1M");
    allocate_on(NULL, 1, 100);
    ck_assert(!trace_save(TRACE_FILE "/below", path) && errno == ENOTDIR);
    ck_assert(!trace_save("", path) && errno == ENOENT);
    ck_assert(mkfifo("pipe", 0600) == 0 && !trace_save("pipe", path) && errno == ENODEV);

    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){8 * KIB, limit.rlim_max});
    bool is_refused = !trace_save("copy", path) && errno == EFBIG;
    setrlimit(RLIMIT_FSIZE, &limit);
    ck_assert(is_refused && access("copy", F_OK) != 0);
}

UNIT_TEST(totals_follow_a_lane)
{
    begin_tracing("1M");
    ck_assert_uint_eq(trace_totals(0).peak_reserved, 0);
    trace_grow(0, 1, 2 * MIB);
    trace_grow(0, 2, 4 * MIB);
    allocate_on(NULL, 1, 100);
    free_on(NULL, allocate_on(NULL, 2, 50));
    trace_release(0, 2, 4 * MIB);
    trace_fail(0, NULL, &(struct trace_failure){.size = 1}, 0);

    struct trace_totals totals = trace_totals(0), wanted = {100, 150, 2 * MIB, 6 * MIB, 2, 1};
    ck_assert_mem_eq(&totals, &wanted, sizeof(wanted));
}

UNIT_TEST(the_host_has_reserved_totals_without_a_trace)
{
    begin_tracing("1M");
    unsetenv("GPUPOOL_TRACE");
    trace_host_reserved(8 * MIB);
    trace_host_reserved(2 * MIB);
    ck_assert_uint_eq(trace_totals(TRACE_HOST_LANE).reserved, 2 * MIB);
    ck_assert_uint_eq(trace_totals(TRACE_HOST_LANE).peak_reserved, 8 * MIB);
}
