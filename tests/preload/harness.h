/* Tests of whole programs. They need only a C compiler, so that they can run on any GPU machine.
 *
 * A test program runs each of its tests in a new process, twice: alone, and under the library. Both
 * runs must pass, write nothing to standard output, and write to standard error only what the test
 * expects. Usage: PROGRAM LIBRARY [PART OF A TEST'S NAME]..., with --alone for LIBRARY to leave
 * out the second run. It goes on after a failure or a hang.
 *
 *     TEST_SETTINGS  settings for every test, as in `environment`
 *     TEST_JOBS      how many run at once (1)
 *     TEST_TIMEOUT   the seconds after which a run is killed, with its children (120)
 *     TEST_SECONDS   the seconds after which no more are started, and the program fails (none) */
#ifndef TESTS_PRELOAD_HARNESS_H
#define TESTS_PRELOAD_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct test {
    const char *name;
    void (*run)(void);
    const char *environment; /* NAME=value settings, separated by spaces */
    bool library_only;       /* it is about something that only the library does */
    const char *says;        /* what standard error contains under the library; NULL for nothing */
    int lines;               /* if not 0, how many lines that makes */
    int signal;              /* the signal that ends it under the library, if any */
    bool untimed;            /* it times its own parts, and TEST_TIMEOUT does not apply */
    struct test *next;
};

void harness_register(struct test *test);

/* TEST(name, .field = value, ...) { body } */
#define TEST(test_name, ...)                                                           \
    static void test_name(void);                                                       \
    __attribute__((constructor)) static void register_##test_name(void)                \
    {                                                                                  \
        static struct test test = {.name = #test_name, .run = test_name, __VA_ARGS__}; \
        harness_register(&test);                                                       \
    }                                                                                  \
    static void test_name(void)

/* Each program defines this. It is called in the test's process after a test under the library
 * has passed, and fails unless the library was really in the path. */
void prove_library_was_used(void);

bool under_library(void);

/* True if `address` lies in the library. */
bool is_in_library(const void *address);

/* Of memory that the CPU can read. */
bool is_filled(const void *block, size_t size, int byte);

/* An empty directory for this run, removed afterwards. In `environment`, it is spelt `@`. */
const char *scratch_directory(void);

/* A figure from /proc/self/status, such as "Threads:". */
size_t status_number(const char *label);
size_t resident_bytes(void);

_Noreturn void skip(const char *reason);

/* To call before filling the device or reading its free memory, in the test's first process. If
 * other tests are running, this one ends here, and starts again when it can run by itself. */
void needs_whole_device(void);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define skip_if_sanitized(reason) skip(reason)
#else
#define skip_if_sanitized(reason) ((void)0)
#endif

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define expect(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "%s", #condition))

#define expect_that(left, relation, right)                                                        \
    do {                                                                                          \
        long long left_value = (long long)(left), right_value = (long long)(right);               \
        if (!(left_value relation right_value))                                                   \
            fail_at(__FILE__, __LINE__, "%s %s %s, but they are %lld and %lld", #left, #relation, \
                    #right, left_value, right_value);                                             \
    } while (0)

#endif
