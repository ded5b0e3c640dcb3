/* What the tests that call the host heap directly share. */
#ifndef TESTS_UNIT_HOST_FIXTURE_H
#define TESTS_UNIT_HOST_FIXTURE_H

#include "pool/host/heap.h"
#include "tests/unit/unit.h"

#define HEAP_SETTINGS 4

extern struct cache no_cache;
extern const struct sizing_options heap_settings[HEAP_SETTINGS];

/* As pages_configure, but a limit of 0 is none. */
void configure(struct sizing_options options, struct pages_hooks hooks);

/* Fails unless the heap is valid, and holds nothing once it is trimmed. */
void require_empty(void);

struct held {
    char *block;
    size_t size;
    char byte;
};

/* These touch at least a byte in every page, which keeps large blocks quick to check. */
void stamp(const struct held *held);
void require_stamp(const char *block, size_t size, char byte);

/* Checks the block's contents, then frees it or resizes it to `size`. With no block, makes one. */
void take_random_step(struct cache *cache, struct held *held, size_t size, uint64_t *random);

#endif
