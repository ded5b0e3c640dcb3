/* Stacks are told apart by 64 bits: among a million, two collide once in 30 million runs. */
#ifndef TRACE_STACK_HASH_H
#define TRACE_STACK_HASH_H

#include <stdint.h>

static inline uint64_t stack_mix(uint64_t hash, uint64_t word)
{
    unsigned __int128 product = (unsigned __int128)(hash ^ word ^ UINT64_C(0xd6e8feb86659fd93)) *
                                UINT64_C(0x9e3779b97f4a7c15);

    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

#endif
