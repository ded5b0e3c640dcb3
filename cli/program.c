#include "cli/program.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/options.h"
#include "cli/command.h"

#define EXECVP_DEFAULT_PATH "/bin:/usr/bin"

static bool is_file(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool program_is_on_path(const char *name)
{
    const char *folder = getenv("PATH");

    if (strchr(name, '/'))
        return false;
    for (folder = folder ? folder : EXECVP_DEFAULT_PATH;; folder++) {
        int length = (int)strcspn(folder, ":");
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (is_file(path))
            return true;
        folder += length;
        if (!*folder)
            return false;
    }
}

static void suggest(const char *name)
{
    const char *trace = process_options()->trace, *suffix = strrchr(name, '.');

    if (*trace && program_is_on_path(trace))
        say("%s was taken as the trace's name: --trace needs one before the program", trace);
    else if (is_file(name) && access(name, X_OK) != 0)
        say("a script needs its interpreter: gpupool run %s %s",
            suffix && strcmp(suffix, ".py") == 0 ? "python" : "sh", name);
    else if (is_file(name) && !strchr(name, '/'))
        say("for the one in this folder: gpupool run ./%s", name);
    else if (name[strcspn(name, "=/ ")] == '=')
        say("a variable goes first: %s gpupool run PROGRAM", name);
    else if (!is_file(name) && strchr(name, ' '))
        say("the program and its arguments are separate words: leave out the quotes");
}

int program_explain_failure(const char *name, int error)
{
    /* execvp answers EACCES for a name that is nowhere, if a folder in PATH can't be searched. */
    bool is_absent =
        (error == ENOENT || error == EACCES) && !strchr(name, '/') && !program_is_on_path(name);

    say("can't run %s: %s", name, is_absent ? "it is not in PATH" : strerror(error));
    suggest(name);
    return is_absent || error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
}
