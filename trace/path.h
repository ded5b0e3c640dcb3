/* Where a process's trace goes. Nothing is ever overwritten. Safe inside malloc. */
#ifndef TRACE_PATH_H
#define TRACE_PATH_H

#include <limits.h>

#include "trace/format.h"

/* Turns the value of GPUPOOL_TRACE into the path for the process that `header` describes. A
 * relative one starts at `directory`. Returns false, with errno set, if it is too long. */
bool path_expand(char path[PATH_MAX], const char *pattern, const char *directory,
                 const struct file_header *header);

/* Returns the descriptor of an empty private file at `path`, marked as being written; or -1, with
 * errno set. Makes missing directories. A finished trace there is renamed with a number. If
 * anything else is in the way, `path` gains this process's ID. */
int path_claim(char path[PATH_MAX]);

/* Marks a file as being written, for as long as it stays open or mapped through `descriptor`.
 * False if it already is. */
bool path_mark_written(int descriptor);
bool path_is_being_written(int descriptor);

bool path_holds_trace(int descriptor);

#endif
