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

/* The table holds each class times this, which saves malloc a shift on the way to a stack. */
#define CLASS_SCALE 4

FAST_PATH size_t scaled_class_of(size_t size)
{
    static const uint8_t classes[CLASS_LARGEST_LISTED / CLASS_STEP + 1] = {
        4,  4,  8,  12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64, 68, 68, 68, 68, 72,
        72, 72, 72, 76, 76, 76, 76, 80, 80, 80, 80, 84, 84, 84, 84, 84, 84, 84, 84, 88, 88, 88,
        88, 88, 88, 88, 88, 92, 92, 92, 92, 92, 92, 92, 92, 96, 96, 96, 96, 96, 96, 96, 96,
    };

    return classes[(size + CLASS_STEP - 1) / CLASS_STEP];
}

/* The smallest class that holds `size` bytes, at most CLASS_LARGEST. Any power of two that divides
 * a nonzero `size` divides the class's size too, and so the addresses of its blocks. */
FAST_PATH unsigned class_of(size_t size)
{
    if (likely(size <= CLASS_LARGEST_LISTED))
        return (unsigned)scaled_class_of(size) / CLASS_SCALE;

    unsigned shift = (63 ^ (unsigned)__builtin_clzl(size - 1)) - 2;
    return LINEAR_CLASSES + 1 + 4 * (shift - 7) + (unsigned)((size - 1) >> shift);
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
