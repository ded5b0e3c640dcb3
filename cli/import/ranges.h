/* A set of address ranges that don't overlap. Neighbours stay apart. All zeroes is empty. */
#ifndef CLI_IMPORT_RANGES_H
#define CLI_IMPORT_RANGES_H

#include <stdbool.h>

#include "base/compiler.h"

struct range {
    uint64_t start, end;
};

struct ranges {
    struct range *items; /* in order; for free */
    size_t count;
};

/* `range` overlaps none of the set. An empty one is ignored. */
void ranges_add(struct ranges *ranges, struct range range);

/* Takes out the first range that overlaps `hole`, and puts back what lies on either side. Sets
 * `taken` to the whole of it, or returns false if there is none. */
bool ranges_cut(struct ranges *ranges, struct range hole, struct range *taken);

#endif
