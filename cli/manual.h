/* The man page, made from the same tables as --help. */
#ifndef CLI_MANUAL_H
#define CLI_MANUAL_H

#include <stddef.h>

#include "cli/command.h"

/* Prints gpupool(1), in roff. */
void manual_print(const struct command *const *commands, size_t count);

#endif
