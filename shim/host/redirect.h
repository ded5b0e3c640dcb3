/* Code that looks in the C library before it looks at us: a library loaded with RTLD_DEEPBIND, or
 * a call through ctypes.CDLL("libc.so.6"). It would pass our blocks, such as strdup's, to glibc's
 * free, which aborts.
 *
 * So before the first such lookup, the malloc family's entries in the C library's symbol table are
 * pointed at our functions. That covers constructors, dependencies and lazy binding alike, and
 * changes no code. Blocks from glibc's own functions still go back to them, by their address. */
#ifndef SHIM_HOST_REDIRECT_H
#define SHIM_HOST_REDIRECT_H

#include <stdbool.h>

bool redirect_covers(const char *name);

/* Warns, naming `cause`, if it is needed and can't be done. */
void redirect_libc(const char *cause);

#endif
