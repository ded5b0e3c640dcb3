/* Where a trace goes, and what happens when it can't. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/trace_fixture.h"
#include "trace/read/locate.h"

static uint64_t live_in(const char *path)
{
    return open_whole(path)->lanes[0]->totals.live_bytes;
}

/* Each of these two results lasts until the next. */
static const char *numbered(const char *prefix, int number)
{
    static char text[64];

    snprintf(text, sizeof(text), "%s%d", prefix, number);
    return text;
}

static struct trace_list locate(const char *name)
{
    static struct trace_list list;
    struct problem problem = {""};

    trace_list_clear(&list);
    ck_assert_msg(trace_list_add(&list, name, &problem), "%s", problem.text);
    return list;
}

static const char *own_trace(void)
{
    return locate(numbered("", getpid())).items[0].path;
}

static void allocate_ten(void)
{
    allocate_on(NULL, 1, 10);
}

static void require_one_warning(const char *part)
{
    ck_assert_msg(strstr(said(), part), "%s", said());
    ck_assert_ptr_eq(strchr(said(), '\n'), strrchr(said(), '\n'));
}

UNIT_TEST(a_process_with_little_to_tell_leaves_no_file)
{
    begin_tracing("1M");
    trace_stream_close(0, trace_stream_open(0, TRACE_STREAM_LEGACY, 1));
    for (uintptr_t i = 1; i < 16; i++)
        trace_host_allocate(i, MIB, (const void *)i);
    ck_assert_int_ne(access(TRACE_FILE, F_OK), 0);

    trace_host_allocate(16, MIB, NULL);
    trace_host_free(1);
    trace_host_free(999);
    struct recording *recording = open_whole(TRACE_FILE);
    ck_assert_uint_eq(all_events(recording).count, 17);
    ck_assert_uint_eq(bytes_live_at(recording->lanes[TRACE_HOST_LANE], UINT64_MAX), 15 * MIB);
}

UNIT_TEST(a_file_is_private_and_nothing_is_overwritten)
{
    struct stat status;

    begin_tracing("1M");
    finish_child(start_child(allocate_ten));
    ck_assert_int_eq(open_whole(TRACE_FILE)->ending, ENDING_KILLED);

    allocate_on(NULL, 1, 20);
    pid_t second = start_child(allocate_ten);
    finish_child(second);
    allocate_on(NULL, 2, 20);

    ck_assert_uint_eq(live_in(TRACE_FILE ".1"), 10);
    ck_assert_uint_eq(live_in(TRACE_FILE), 40);
    ck_assert_uint_eq(live_in(numbered(TRACE_FILE ".pid", second)), 10);
    ck_assert_int_eq(open_whole(TRACE_FILE)->ending, ENDING_RUNNING);
    ck_assert(stat(TRACE_FILE, &status) == 0 && (status.st_mode & ACCESSPERMS) == 0600);
}

UNIT_TEST(a_file_that_is_no_trace_is_left_alone)
{
    char text[8] = "";

    begin_tracing("1M");
    int descriptor = open(TRACE_FILE, O_RDWR | O_CREAT, 0600);
    ck_assert_int_eq(write(descriptor, "thesis", 6), 6);
    allocate_ten();
    ck_assert_int_eq(read(open(TRACE_FILE, O_RDONLY), text, sizeof(text)), 6);
    ck_assert_uint_eq(live_in(numbered(TRACE_FILE ".pid", getpid())), 10);
}

UNIT_LOOP_TEST(processes_that_start_together_each_get_a_file, 3)
{
    static const char *const patterns[] = {"out/deep/", "out/deep/same", "out/deep/%h-%r-%p%%"};
    struct trace_list written = {0};
    pid_t children[8];

    begin_tracing("1M");
    setenv("GPUPOOL_TRACE", patterns[_i], 1);
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        setenv("RANK", numbered("", 12 - (int)i), 1);
        children[i] = start_child(allocate_ten);
    }
    for (size_t i = 0; i < COUNT_OF(children); i++)
        finish_child(children[i]);

    struct trace_list list = locate("out/deep");
    ck_assert_uint_eq(list.count, COUNT_OF(children));
    for (size_t i = 0; i < list.count; i++)
        ck_assert(list.items[i].rank == 5 + (int)i && live_in(list.items[i].path) == 10);
    trace_list_add_written(&written, patterns[_i], 0);
    ck_assert_uint_eq(written.count, COUNT_OF(children));
    trace_list_clear(&written);
    ck_assert_str_eq(said(), "");
}

UNIT_TEST(without_a_file_a_process_is_read_by_its_pid)
{
    begin_tracing("1M");
    unsetenv("GPUPOOL_TRACE");
    ck_assert_uint_eq(trace_host_threshold(), SIZE_MAX);
    allocate_ten();
    ck_assert_uint_eq(live_in(own_trace()), 10);
    ck_assert_int_eq(open_whole(own_trace())->ending, ENDING_RUNNING);
}

UNIT_LOOP_TEST(a_path_that_cannot_be_written_costs_one_warning, 2)
{
    begin_tracing("1M");
    setenv("GPUPOOL_TRACE", _i ? "said/below" : "fifo", 1);
    mkfifo("fifo", 0600);
    churn_on(NULL, 10000);
    require_one_warning(_i ? "part of the path is not a directory"
                           : "not a file that can be mapped");
    ck_assert_uint_eq(all_events(open_whole(own_trace())).count, 20000);
}

static void outgrow_the_limit(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){200 * KIB, 200 * KIB});
    churn_on(NULL, 100000);
    for (uintptr_t i = 1; i <= 10000; i++)
        allocate_on(NULL, i, 1);
}

UNIT_TEST(a_file_that_cannot_grow_becomes_a_ring_and_keeps_its_totals)
{
    begin_tracing("full");
    finish_child(start_child(outgrow_the_limit));
    require_one_warning("can't grow: the limit on file size is too low");

    struct recording *recording = open_whole(TRACE_FILE);
    ck_assert_uint_eq(all_events(recording).count + recording->lost_events, 210000);
    ck_assert_uint_eq(recording->lanes[0]->totals.live_bytes, 10000);
    ck_assert(recording->layout.header.is_incomplete);
}

static void lose_the_descriptor(void)
{
    struct stat status;

    allocate_ten();
    int other = open("other", O_RDWR | O_CREAT, 0600);
    for (int descriptor = 100; descriptor < 300; descriptor++)
        dup2(other, descriptor);
    churn_on(NULL, 50000);
    require(fstat(other, &status) == 0 && status.st_size == 0);
}

UNIT_TEST(a_program_may_take_over_the_descriptor)
{
    begin_tracing("full");
    finish_child(start_child(lose_the_descriptor));
    ck_assert_uint_eq(all_events(open_whole(TRACE_FILE)).count, 100001);
    ck_assert_str_eq(said(), "");
}
