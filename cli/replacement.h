/* Writing a file so that its name only ever holds the old contents, or all of the new ones. The new
 * file is private to its owner. A pipe, a device or "-" is written directly. One at a time. */
#ifndef CLI_REPLACEMENT_H
#define CLI_REPLACEMENT_H

#include <stdbool.h>
#include <stdio.h>

/* Each says why it failed, and then returns NULL or false. */
FILE *replacement_open(const char *name);
bool replacement_commit(FILE *file, const char *name);

#endif
