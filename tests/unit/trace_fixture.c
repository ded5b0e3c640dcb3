#include "tests/unit/trace_fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/message.h"
#include "tests/remove_tree.h"
#include "trace/read/array.h"

#define SAID_FILE "said"

static char directory[] = P_tmpdir "/gpupool-unit-XXXXXX";
static int said_descriptor;

static void remove_directory(void)
{
    remove_tree(directory);
}

void begin_tracing(const char *ring_size)
{
    ck_assert(mkdtemp(directory) && chdir(directory) == 0);
    atexit(remove_directory);
    clearenv();
    setenv("GPUPOOL_TRACE", TRACE_FILE, 1);
    setenv("GPUPOOL_TRACE_SIZE", ring_size, 1);
    said_descriptor = open(SAID_FILE, O_RDWR | O_CREAT | O_APPEND, 0600);
    ck_assert_int_eq(dup2(said_descriptor, STDERR_FILENO), STDERR_FILENO);
    message_follow_stderr();
}

const char *said(void)
{
    static char text[4096];

    read_at(said_descriptor, text, sizeof(text) - 1, 0);
    return text;
}

struct recording *try_to_open(int descriptor, struct problem *refusal)
{
    static struct recording *latest;

    recording_close(latest);
    *refusal = (struct problem){""};
    return latest = recording_open(descriptor, refusal);
}

struct recording *open_recording(const char *path)
{
    struct problem refusal;
    struct recording *recording = try_to_open(open(path, O_RDONLY), &refusal);

    ck_assert_msg(recording, "%s: %s", path, refusal.text);
    return recording;
}

struct recording *open_whole(const char *path)
{
    struct recording *recording = open_recording(path);

    all_events(recording);
    ck_assert_str_eq(recording->damage.text, "");
    return recording;
}

struct event_list all_events(struct recording *recording)
{
    static struct event_list list;
    struct events *events = events_open(recording);
    struct event event;

    free(list.items);
    list = (struct event_list){0};
    while (events_next(events, &event))
        array_append(list.items, list.count, event);
    events_close(events);
    return list;
}

uint64_t bytes_live_at(const struct recorded_lane *lane, uint64_t time)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < lane->block_count; i++)
        if (!lane->blocks[i].is_chunk && block_was_live(&lane->blocks[i], time))
            bytes += lane->blocks[i].size;
    return bytes;
}

struct traced allocate_on(struct trace_stream *stream, uintptr_t address, size_t size)
{
    enum trace_kind kind = stream ? TRACE_KIND_ASYNC : TRACE_KIND_SYNC;
    struct traced traced = {.block = {address, size, kind, TRACE_POOLED}};

    traced.tag = trace_allocate(0, stream, &traced.block, 0);
    return traced;
}

void free_on(struct trace_stream *stream, struct traced traced)
{
    trace_free(0, stream, &traced.block, traced.tag);
}

void churn_on(struct trace_stream *stream, size_t pairs)
{
    for (size_t i = 0; i < pairs; i++)
        free_on(stream, allocate_on(stream, i + 1, 1));
}

pid_t start_child(void (*work)(void))
{
    pid_t child = fork();

    require(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        trace_after_fork_in_child();
        work();
        _exit(EXIT_SUCCESS);
    }
    return child;
}

void finish_child(pid_t child)
{
    int status;

    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
