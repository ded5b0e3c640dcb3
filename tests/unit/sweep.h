/* Makes one driver call fail, counting only those inside DO and EXPECT, and judges what follows. */
#ifndef TESTS_UNIT_SWEEP_H
#define TESTS_UNIT_SWEEP_H

#include "tests/unit/devices.h"

extern struct sweep {
    const char *mode;
    CUresult error;
    uint64_t nth, calls;
} sweep;

/* Ends the process with status 1, and says which failure led there. */
#define verify(condition) verify_at(__LINE__, condition, #condition)

void verify_at(int line, bool holds, const char *what);

struct attempt {
    CUcontext context;
    uint64_t calls;
    bool was_pending;
};

struct attempt attempt_begin(void);

/* Returns true if the call has to be made again. */
bool attempt_end(int line, struct attempt attempt, CUresult result, CUresult expected);

#define EXPECT(expected, call)                                           \
    for (bool again = true; again;) {                                    \
        struct attempt attempt = attempt_begin();                        \
        again = attempt_end(__LINE__, attempt, (call), CUDA_##expected); \
    }
#define DO(call) EXPECT(SUCCESS, call)

/* The program's own call, made as the shim makes it: every argument travels like a word. */
struct own_call {
    struct call call;
    void *function;
    uintptr_t words[5];
};

CUresult make_own_call(const struct call *call);

#define FIVE(a, b, c, d, e, ...) \
    (uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e)
#define CALL(function, ...) \
    (&(struct own_call){{make_own_call}, function, {FIVE(__VA_ARGS__, 0, 0, 0, 0, 0)}}.call)

#endif
