/* Function names, from the symbol tables of the objects that a trace names. */
#ifndef CLI_SYMBOLS_H
#define CLI_SYMBOLS_H

#include <stdint.h>

/* Returns the name, for free, without C++ parameters. NULL unless the file is here, is the very
 * build that ran, and has a symbol that covers `position`: no name is better than a wrong one. */
char *symbols_function_at(const char *path, const char *build_id, uint64_t position);

/* Likewise the source file, with its line in `line`, if the object has debugging information. */
char *symbols_line_at(const char *path, const char *build_id, uint64_t position, uint64_t *line);

/* The object's build ID in hex, or "". */
const char *symbols_build_of(const char *path);

#endif
