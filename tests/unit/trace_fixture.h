/* What the tests of the trace share. Each test is a process, and so has a recorder of its own. */
#ifndef TESTS_UNIT_TRACE_FIXTURE_H
#define TESTS_UNIT_TRACE_FIXTURE_H

#include <sys/types.h>

#include "tests/unit/unit.h"
#include "trace/read/events.h"
#include "trace/recorder.h"

#define TRACE_FILE "test.trace"

/* Moves to a new directory, which goes when the test does, and traces to TRACE_FILE in it. Standard
 * error goes to a file there. */
void begin_tracing(const char *ring_size);

/* What has been written to standard error since begin_tracing. */
const char *said(void);

/* A recording lasts until the next is opened, and a list of events until the next is made. */
struct recording *try_to_open(int descriptor, struct problem *refusal);

/* The recording must open, and `open_whole` wants it undamaged as well. */
struct recording *open_recording(const char *path);
struct recording *open_whole(const char *path);

struct event_list {
    struct event *items;
    size_t count;
};

struct event_list all_events(struct recording *recording);

/* The bytes of the blocks that were live at `time`; UINT64_MAX is the end. */
uint64_t bytes_live_at(const struct recorded_lane *lane, uint64_t time);

struct traced {
    struct trace_block block;
    uint32_t tag;
};

/* Pooled blocks on device 0. */
struct traced allocate_on(struct trace_stream *stream, uintptr_t address, size_t size);
void free_on(struct trace_stream *stream, struct traced traced);
void churn_on(struct trace_stream *stream, size_t pairs);

/* Runs `work` in a child, which ends without running its exit handlers. */
pid_t start_child(void (*work)(void));

/* The child must end well. */
void finish_child(pid_t child);

#endif
