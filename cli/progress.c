#include "cli/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define PATIENCE_NS (NS_PER_SECOND / 2)
#define REDRAW_NS (NS_PER_SECOND / 10)
#define WIPE_LINE "\r\033[K"

struct progress progress_start(const char *what, uint64_t total)
{
    const char *terminal = getenv("TERM");
    bool is_watched = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);

    return (struct progress){
        .what = what, .total = total, .due_ns = is_watched ? clock_ns() + PATIENCE_NS : UINT64_MAX};
}

void progress_show(struct progress *progress, uint64_t done)
{
    uint64_t now = clock_ns();

    if (now < progress->due_ns)
        return;

    double share = done < progress->total ? (double)done / (double)progress->total : 1;
    fprintf(stderr, WIPE_LINE "gpupool: %s, %d%%", progress->what, (int)(100 * share));
    progress->due_ns = now + REDRAW_NS;
    progress->is_shown = true;
}

void progress_end(struct progress *progress)
{
    if (progress->is_shown)
        fputs(WIPE_LINE, stderr);
    progress->is_shown = false;
}
