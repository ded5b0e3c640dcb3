/* A line on standard error that says how far long work has got. It appears only on a terminal, and
 * only once the work has taken half a second, so logs and quick commands never see it. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>

#include "base/compiler.h"

struct progress {
    const char *what;
    uint64_t total, calls, due_ns;
    bool is_shown;
};

/* `what` is printable, such as "reading events". `total` is in any unit. */
struct progress progress_start(const char *what, uint64_t total);

/* Reads the clock, and draws the line if it is due. For coarse steps. */
void progress_show(struct progress *progress, uint64_t done);

/* The same, cheap enough to call for each event. */
static inline void progress_step(struct progress *progress, uint64_t done)
{
    if (unlikely(++progress->calls % 4096 == 0))
        progress_show(progress, done);
}

/* Wipes the line. Call it before printing anything else. */
void progress_end(struct progress *progress);

#endif
