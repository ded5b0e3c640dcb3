/* Numbers for keys of any length: 0 for the first, 1 for the next that differs, and so on. */
#ifndef CLI_INTERN_H
#define CLI_INTERN_H

#include "base/map.h"

/* All zeroes is empty. */
struct intern {
    struct map by_hash;
    struct interned **keys; /* by number */
    size_t count;
};

uint32_t intern(struct intern *table, const void *key, size_t size);

/* The table's copy, which is aligned for a word and followed by a zero byte. */
const void *intern_key(const struct intern *table, size_t number);

void intern_clear(struct intern *table);

#endif
