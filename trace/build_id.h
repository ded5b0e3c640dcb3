/* What tells one build of an object from another. Safe inside malloc. */
#ifndef TRACE_BUILD_ID_H
#define TRACE_BUILD_ID_H

#include <stddef.h>

#define LONGEST_BUILD_ID 32

struct build_id {
    char hex[2 * LONGEST_BUILD_ID + 1];
};

/* Sets `id` if it is among these ELF notes. */
void build_id_find(struct build_id *id, const void *notes, size_t size);

#endif
