#include "trace/blame.h"

#include <string.h>

#include "base/text.h"

enum merit blame_merit(enum site_type type, const char *path)
{
    const char *file = basename(path);
    bool is_installed = strstr(path, "/site-packages/") || strstr(path, "/dist-packages/");

    if (type == SITE_PYTHON && is_installed)
        return MERIT_INSTALLED_PYTHON;
    if (type == SITE_PYTHON)
        return strstr(path, "/lib/python3") || strstr(path, "/lib64/python3") ||
                       text_starts_with(path, "<frozen ")
                   ? MERIT_STANDARD_PYTHON
                   : MERIT_OWN_PYTHON;
    return !*path || is_installed || strstr(path, "/lib/") || strstr(path, "/lib64/") ||
                   text_starts_with(file, "python") || text_starts_with(file, "libpython") ||
                   text_starts_with(file, "libcuda")
               ? MERIT_RUNTIME
               : MERIT_OWN_NATIVE;
}
