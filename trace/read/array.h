/* Memory for the reader and the command, which have nothing useful to do without it: these return
 * it, or end the process with a message. Not for use in the preloaded library. */
#ifndef TRACE_READ_ARRAY_H
#define TRACE_READ_ARRAY_H

#include "base/compiler.h"

/* Returns `memory`, unless it is NULL. */
void *or_exit(void *memory) __attribute__((returns_nonnull));

/* Returns `count` zeroed items, for free. */
void *array_new(size_t count, size_t item_size);

/* Returns `items`, perhaps moved, with room for one more than `count`. An array that grows this way
 * starts as NULL. */
void *array_extend(void *items, size_t count, size_t item_size);

#define array_append(items, count, item)                        \
    do {                                                        \
        (items) = array_extend(items, count, sizeof(*(items))); \
        (items)[(count)++] = (item);                            \
    } while (0)

/* As qsort, which must not be given NULL. */
void array_sort(void *items, size_t count, size_t item_size,
                int (*compare)(const void *, const void *));

/* For comparison functions: negative, zero or positive. */
#define order_of(a, b) (((a) > (b)) - ((a) < (b)))

/* The one for items that are uint64_t. */
int compare_numbers(const void *a, const void *b);

/* Returns the formatted text, for free. */
char *string_new(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
