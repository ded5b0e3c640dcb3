#include "trace/read/array.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void *or_exit(void *memory)
{
    if (!memory) {
        fputs("gpupool: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

void *array_new(size_t count, size_t item_size)
{
    return or_exit(calloc(count ? count : 1, item_size));
}

/* The capacity is never stored: it is at least the power of two at or above the count. */
void *array_extend(void *items, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return items;
    return or_exit(reallocarray(items, count ? 2 * count : 1, item_size));
}

void array_sort(void *items, size_t count, size_t item_size,
                int (*compare)(const void *, const void *))
{
    if (count)
        qsort(items, count, item_size, compare);
}

int compare_numbers(const void *a, const void *b)
{
    return order_of(*(const uint64_t *)a, *(const uint64_t *)b);
}

char *string_new(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_exit(length < 0 ? NULL : text);
}
