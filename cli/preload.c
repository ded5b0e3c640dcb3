#include "cli/preload.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command.h"
#include "trace/read/array.h"

#define LIBRARY "libgpupool.so"

/* The loader splits LD_PRELOAD at these, and has no way to quote them. */
#define SEPARATORS " :"

/* The library's own link is not followed: what `env` prints must outlast an upgrade. */
static char *library_in(const char *folder, const char *place)
{
    char *path = string_new("%s/%s", folder, place), *real = realpath(path, NULL);
    char *library = real ? string_new("%s/" LIBRARY, real) : NULL;

    free(path);
    free(real);
    if (library && access(library, F_OK) == 0)
        return library;
    free(library);
    return NULL;
}

static char *find_library(void)
{
    /* In the build, under a prefix, and in a LIBDIR of its own. */
    static const char *const places[] = {".", "../lib", "../lib64", ".."};
    char *command = realpath("/proc/self/exe", NULL), *library = NULL;
    const char *folder = command ? dirname(command) : "/proc/self";

    for (size_t i = 0; i < COUNT_OF(places) && !library; i++)
        library = library_in(folder, places[i]);
    if (!library)
        say("can't find " LIBRARY " in %s or %s/../lib: install gpupool again", folder, folder);
    free(command);
    return library;
}

static bool is_a_copy(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

    return strcmp(name, LIBRARY) == 0 || text_starts_with(name, LIBRARY ".");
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
