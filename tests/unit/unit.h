/* What every unit test shares. A file adds its tests with UNIT_TEST, and main.c runs them all. */
#ifndef TESTS_UNIT_UNIT_H
#define TESTS_UNIT_UNIT_H

#include <check.h>

#include "tests/random.h"

/* ThreadSanitizer is slow, and has no race to find in a single thread. So under it, the longest
 * loops that use only one take one turn in this many. */
#ifdef __SANITIZE_THREAD__
#define THINNING 10
#else
#define THINNING 1
#endif

void unit_register(const TTest *test, int runs);

/* Defines a test that runs `runs` times, each in a process of its own, with `_i` counting from 0.
 */
#define UNIT_LOOP_TEST(name, runs)                                 \
    static const TTest *name;                                      \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        unit_register(name, runs);                                 \
    }                                                              \
    START_TEST(name)

#define UNIT_TEST(name) UNIT_LOOP_TEST(name, 1)

/* As ck_assert, which costs a system call even when it passes: for use inside long loops. */
#define require(condition) ((condition) ? (void)0 : ck_abort_msg("failed: %s", #condition))

/* For validity checks, which return NULL or what is wrong. */
#define require_no_fault(check)        \
    do {                               \
        const char *fault = (check);   \
        if (fault)                     \
            ck_abort_msg("%s", fault); \
    } while (0)

#endif
