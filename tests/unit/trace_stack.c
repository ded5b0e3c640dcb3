/* The native unwinder, against the C library's and against stacks that lie. */
#include <errno.h>
#include <execinfo.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/unit/unit.h"
#include "trace/stack.h"
#include "trace/stack_native.h"

static size_t compared;

__attribute__((noinline)) static void compare_with_backtrace(void)
{
    void *expected[STACK_NATIVE_FRAMES + 1];
    size_t count = (size_t)backtrace(expected, COUNT_OF(expected)) - 1;
    struct call_stack *stack = stack_capture(__builtin_return_address(0));

    ck_assert_uint_eq(stack->count, count);
    for (compared = 0; compared < count; compared++)
        ck_assert_ptr_eq((void *)stack->frames[compared].native.address, expected[compared + 1]);
    stack_release(stack);
}

static int depth_left;

/* Each level has a frame of its own size, and some of the C library's. */
static int descend(const void *a, const void *b)
{
    volatile char room[depth_left * 100 + 1];
    char pair[2] = {0};

    room[0] = (char)(a == b);
    if (depth_left--)
        qsort(pair, 2, 1, descend);
    else
        compare_with_backtrace();
    return room[0];
}

UNIT_TEST(native_frames_are_those_that_backtrace_finds)
{
    for (int depth = 0; depth < 150; depth += 7) {
        depth_left = depth;
        descend(NULL, NULL);
        ck_assert_uint_gt(compared, (size_t)depth);
    }
    ck_assert_uint_eq(compared, STACK_NATIVE_FRAMES);
}

static volatile size_t frames_in_handler;

__attribute__((noinline)) static size_t count_frames(void)
{
    return stack_capture(__builtin_return_address(0))->count;
}

static void on_signal(int number)
{
    (void)number;
    frames_in_handler = count_frames();
}

UNIT_TEST(a_stack_ends_at_a_signal_frame)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    ck_assert_int_eq(raise(SIGUSR1), 0);
    ck_assert_uint_eq(frames_in_handler, 2);
}

UNIT_TEST(a_stack_that_runs_into_a_guard_page_is_left_there)
{
    size_t words = ARCH_PAGE / sizeof(uintptr_t), steps = 0;
    uintptr_t *page = mmap(NULL, 2 * ARCH_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t at_entry = (uintptr_t)count_frames + 1; /* where a frame is one word */
    struct native_frame frame = {at_entry, (uintptr_t)page, 0};

    ck_assert_int_eq(mprotect(page, ARCH_PAGE, PROT_READ | PROT_WRITE), 0);
    for (size_t i = 0; i < words; i++)
        page[i] = at_entry;
    native_extent = (struct native_extent){frame.stack, frame.stack};
    errno = EDOM;
    while (native_step(&frame))
        steps++;
    ck_assert_int_eq(errno, EDOM);
    ck_assert_uint_eq(steps, words);
}
