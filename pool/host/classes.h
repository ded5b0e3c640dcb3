/* Size classes: every multiple of 16 up to 256 bytes, then four to each doubling. Class 0 stands
 * for "not a small block". */
#ifndef POOL_HOST_CLASSES_H
#define POOL_HOST_CLASSES_H

#include "base/size.h"

#define CLASS_STEP ((size_t)16)
#define CLASSES 49

/* The largest small request. A trace records from 64 KiB by default, and so leaves these alone. */
#define CLASS_LARGEST (64 * KIB - 1)

/* Up to this size, a class is found by looking it up. */
#define CLASS_LARGEST_LISTED KIB

#define LINEAR_CLASSES 16

FAST_PATH unsigned class_of_listed(size_t size)
{
    static const uint8_t classes[CLASS_LARGEST_LISTED / CLASS_STEP + 1] = {
        1,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16, 17, 17, 17, 17, 18,
        18, 18, 18, 19, 19, 19, 19, 20, 20, 20, 20, 21, 21, 21, 21, 21, 21, 21, 21, 22, 22, 22,
        22, 22, 22, 22, 22, 23, 23, 23, 23, 23, 23, 23, 23, 24, 24, 24, 24, 24, 24, 24, 24,
    };

    return classes[(size + CLASS_STEP - 1) / CLASS_STEP];
}

/* The smallest class that holds `size` bytes, at most CLASS_LARGEST. Any power of two that divides
 * a nonzero `size` divides the class's size too, and so the addresses of its blocks. */
FAST_PATH unsigned class_of(size_t size)
{
    if (likely(size <= CLASS_LARGEST_LISTED))
        return class_of_listed(size);

    unsigned top_bit = 63 - (unsigned)__builtin_clzl(size - 1);
    return LINEAR_CLASSES + 1 + 4 * (top_bit - 8) + (unsigned)((size - 1) >> (top_bit - 2)) % 4;
}

static inline size_t class_size(unsigned size_class)
{
    if (size_class <= LINEAR_CLASSES)
        return size_class * CLASS_STEP;

    unsigned rank = size_class - LINEAR_CLASSES;
    return (size_t)(4 + rank % 4) << (6 + rank / 4);
}

/* 2^64 / size, rounded up. An offset times this has the quotient in its high word, and a low word
 * below the reciprocal exactly when there is no remainder. */
static inline uint64_t class_reciprocal(unsigned size_class)
{
    return UINT64_MAX / class_size(size_class) + 1;
}

#endif
