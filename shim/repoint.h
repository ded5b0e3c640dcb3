/* Changes what the loader finds when it is asked for a library's symbol, from now on and by any
 * route. That changes no code, and nothing that has been bound already. */
#ifndef SHIM_REPOINT_H
#define SHIM_REPOINT_H

#include <stdbool.h>

/* Points every version of `name`, in the library that holds the address `member`, at `function`. A
 * name that the library lacks is no failure. May change errno. */
bool repoint_symbol(const void *member, const char *name, const void *function);

#endif
