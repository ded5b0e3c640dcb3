/* Seeded random numbers for tests and benchmarks: the same on every machine. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* SplitMix64: any value of `*state` is a good seed. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

static inline size_t random_below(uint64_t *state, size_t bound)
{
    return (size_t)(((unsigned __int128)random_next(state) * bound) >> 64);
}

/* From 1 to 2^bits, with each order of magnitude about as likely as any other. */
static inline size_t random_size(uint64_t *state, unsigned bits)
{
    return 1 + random_below(state, (size_t)2 << random_below(state, bits));
}

#endif
