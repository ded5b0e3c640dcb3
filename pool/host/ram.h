/* How much memory this process may use: the machine's, or its control group's if that is less.
 * Reads files, but neither allocates nor changes errno. */
#ifndef POOL_HOST_RAM_H
#define POOL_HOST_RAM_H

#include <stddef.h>

struct ram {
    size_t total, free;
};

/* `root` is put before the paths under /proc and /sys: "" for this machine's. */
struct ram ram_measure(const char *root);

#endif
