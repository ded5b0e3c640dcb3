#include "cli/preload.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "trace/read/array.h"

#define LIBRARY "libgpupool.so"

/* The loader splits LD_PRELOAD at these, and has no way to quote them. */
#define SEPARATORS " :"

static char *find_library(void)
{
    static const char *const places[] = {"", "/../lib", "/../lib64"};
    char *command = realpath("/proc/self/exe", NULL), *library = NULL;
    const char *folder = command ? dirname(command) : "/proc/self";

    for (size_t i = 0; i < COUNT_OF(places) && !library; i++) {
        char *path = string_new("%s%s/" LIBRARY, folder, places[i]);

        library = realpath(path, NULL);
        free(path);
    }
    if (!library)
        say("can't find " LIBRARY " in %s or %s/../lib: run make, or make install", folder, folder);
    free(command);
    return library;
}

static bool is_a_copy(const char *path)
{
    const char *slash = strrchr(path, '/');

    return strcmp(slash ? slash + 1 : path, LIBRARY) == 0;
}

bool preload_library(void)
{
    char *list = find_library();

    if (list && strpbrk(list, SEPARATORS)) {
        say("LD_PRELOAD can't name %s, which has a space or a colon: install gpupool elsewhere",
            list);
        free(list);
        return false;
    }
    if (!list)
        return false;

    const char *before = getenv("LD_PRELOAD");
    char *others = string_new("%s", before ? before : "");
    for (char *rest = others, *other; (other = strsep(&rest, SEPARATORS));) {
        if (*other && !is_a_copy(other)) {
            char *longer = string_new("%s:%s", list, other);

            free(list);
            list = longer;
        }
    }
    setenv("LD_PRELOAD", list, 1);
    free(others);
    free(list);
    return true;
}
