/* What the host heap's tests share. */
#ifndef TESTS_PRELOAD_HOST_SUPPORT_H
#define TESTS_PRELOAD_HOST_SUPPORT_H

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "tests/preload/harness.h"

/* One of glibc's own functions, found by a way that the library doesn't see. */
void *glibc_function(const char *name);

#define glibc_malloc ((typeof(malloc) *)glibc_function("malloc"))
#define glibc_free ((typeof(free) *)glibc_function("free"))

/* Hide a value from the compiler, which would warn of what a test does on purpose. */
size_t opaque_size(size_t size);
void *opaque(void *pointer);

/* A block with every byte set to `byte`. */
char *filled(size_t size, int byte);

/* Fills `total` bytes in pieces, or until there is no more, and frees them. Returns how many. */
size_t burst(size_t total, size_t piece);

pthread_t start_thread(void *(*run)(void *), void *argument);

/* Fails unless this is the only thread within so many seconds. */
void wait_to_be_alone(int seconds);

/* Runs `child` in a forked process, which must exit cleanly. */
void in_child(void (*child)(void));

/* Starts the running test again in this process, and returns there. Before that, `prepare` can
 * change what a process starts with. */
void restart_after(void (*prepare)(void));

#endif
