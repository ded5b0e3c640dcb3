/* Which frame of a stack to blame, for the library and the command alike. Safe inside malloc. */
#ifndef TRACE_BLAME_H
#define TRACE_BLAME_H

#include "trace/format.h"

/* How well a frame answers "which of my lines was it?". The innermost of the best is blamed. */
enum merit {
    MERIT_RUNTIME,
    MERIT_STANDARD_PYTHON,
    MERIT_INSTALLED_PYTHON,
    MERIT_OWN_NATIVE,
    MERIT_OWN_PYTHON,
};

/* `path` is the text of the site's file. */
enum merit blame_merit(enum site_type type, const char *path);

#endif
