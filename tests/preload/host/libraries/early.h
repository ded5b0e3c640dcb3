/* A library that the tests link with, so its constructor runs before the preloaded library's. */
#ifndef TESTS_PRELOAD_HOST_LIBRARIES_EARLY_H
#define TESTS_PRELOAD_HOST_LIBRARIES_EARLY_H

/* What the constructor allocated: the text "early". */
char *early_block(void);

/* Allocates while holding a lock that the library's fork handlers take. They allocate too. */
void early_allocate_under_lock(void);

/* From now on they only lock. */
void early_stop_allocating(void);

#endif
