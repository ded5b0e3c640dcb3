/* Paths in the build folder. dlopen's $ORIGIN won't do: under a sanitizer it is the runtime's. */
#ifndef TESTS_API_BUILT_H
#define TESTS_API_BUILT_H

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/preload/harness.h"

/* The result lasts until the next call. */
static inline const char *built(const char *name)
{
    static char path[2 * PATH_MAX];
    char program[PATH_MAX] = "";

    expect(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    snprintf(path, sizeof(path), "%.*s/../%s", (int)(strrchr(program, '/') - program), program,
             name);
    return path;
}

#endif
