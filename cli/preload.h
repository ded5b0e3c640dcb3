/* Putting the library that belongs to this command into the environment. */
#ifndef CLI_PRELOAD_H
#define CLI_PRELOAD_H

#include <stdbool.h>

/* Puts it first in LD_PRELOAD, in place of any other copy. It is beside the command, or in ../lib.
 * Says why if it can't. */
bool preload_library(void);

#endif
