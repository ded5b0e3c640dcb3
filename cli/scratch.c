#include "cli/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "trace/path.h"
#include "trace/read/array.h"

/* The ranks of one machine are kept whatever their size. */
#define ALWAYS_KEPT 16
#define MOST_KEPT 64
#define MOST_KEPT_BYTES (64 * MIB)

/* What makes a trace worth keeping, the weightiest first. */
enum worth {
    WORTH_PROGRAM,
    WORTH_RAN_OUT,
    WORTH_DEVICE,
    WORTH_NO_EXIT,
    WORTH_PEAK,
    WORTH_START,
    WORTHS,
};

struct ended_trace {
    char *name;
    uint64_t bytes, worth[WORTHS];
};

void scratch_open(struct scratch *scratch)
{
    const char *parent = getenv("TMPDIR");

    scratch->path = string_new("%s/gpupool-XXXXXX", parent && *parent == '/' ? parent : P_tmpdir);
    if (mkdtemp(scratch->path))
        return;
    say("there will be no summary: can't make %s: %s", scratch->path, strerror(errno));
    free(scratch->path);
    scratch->path = NULL;
}

bool ran_out_of_memory(const struct recording *recording)
{
    for (uint32_t i = 0; i < TRACE_LANES; i++)
        if (recording->lanes[i] && recording->lanes[i]->totals.failures)
            return true;
    return false;
}

static void weigh(uint64_t worth[WORTHS], const struct recording *recording, pid_t program)
{
    worth[WORTH_PROGRAM] = recording->layout.header.pid == program;
    worth[WORTH_RAN_OUT] = ran_out_of_memory(recording);
    worth[WORTH_NO_EXIT] = recording->ending != ENDING_EXITED;
    worth[WORTH_START] = recording->layout.header.start_unix_ns;
    for (uint32_t i = 0; i < TRACE_LANES; i++) {
        if (!recording->lanes[i])
            continue;
        worth[WORTH_DEVICE] |= lane_is_on_device(i);
        worth[WORTH_PEAK] =
            size_max(worth[WORTH_PEAK], recording->lanes[i]->totals.peak_live_bytes);
    }
}

static bool is_known(const struct scratch *scratch, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(scratch->ended[i].name, name) == 0)
            return true;
    return false;
}

/* A writer locks its file before it gives it a size. */
static void add_if_ended(struct scratch *scratch, int directory, const char *name, pid_t program)
{
    int descriptor = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    struct problem refusal = {""};
    struct stat status;

    if (descriptor < 0)
        return;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || !status.st_size ||
        path_is_being_written(descriptor)) {
        close(descriptor);
        return;
    }

    struct ended_trace trace = {.name = string_new("%s", name), .bytes = (uint64_t)status.st_size};
    struct recording *recording = recording_open(descriptor, &refusal);
    if (recording)
        weigh(trace.worth, recording, program);
    recording_close(recording);
    array_append(scratch->ended, scratch->ended_count, trace);
}

static int compare_worth(const void *first, const void *second)
{
    const struct ended_trace *a = first, *b = second;

    for (size_t i = 0; i < WORTHS; i++)
        if (a->worth[i] != b->worth[i])
            return order_of(b->worth[i], a->worth[i]);
    return 0;
}

static void remove_excess(struct scratch *scratch, int directory)
{
    uint64_t bytes = 0;
    size_t kept = 0;

    array_sort(scratch->ended, scratch->ended_count, sizeof(*scratch->ended), compare_worth);
    for (size_t i = 0; i < scratch->ended_count; i++) {
        struct ended_trace trace = scratch->ended[i];

        bytes += trace.bytes;
        if (i < ALWAYS_KEPT || (i < MOST_KEPT && bytes <= MOST_KEPT_BYTES)) {
            scratch->ended[kept++] = trace;
        } else {
            scratch->removed_count += unlinkat(directory, trace.name, 0) == 0;
            free(trace.name);
        }
    }
    scratch->ended_count = kept;
}

void scratch_prune(struct scratch *scratch, pid_t program)
{
    struct stat status;

    if (stat(scratch->path, &status) != 0 ||
        memcmp(&status.st_mtim, &scratch->pruned, sizeof(scratch->pruned)) == 0)
        return;
    scratch->pruned = status.st_mtim;

    DIR *directory = opendir(scratch->path);
    size_t known_count = scratch->ended_count;
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (!is_known(scratch, known_count, entry->d_name))
            add_if_ended(scratch, dirfd(directory), entry->d_name, program);
    remove_excess(scratch, dirfd(directory));
    closedir(directory);
}

void scratch_close(struct scratch *scratch, bool is_kept)
{
    DIR *directory = scratch->path && !is_kept ? opendir(scratch->path) : NULL;

    if (directory) {
        for (const struct dirent *entry; (entry = readdir(directory));)
            unlinkat(dirfd(directory), entry->d_name, 0);
        closedir(directory);
        rmdir(scratch->path);
    }
    for (size_t i = 0; i < scratch->ended_count; i++)
        free(scratch->ended[i].name);
    free(scratch->ended);
    free(scratch->path);
}
