/* The native unwinder, against the C library's and against stacks that lie. */
#include <errno.h>
#include <execinfo.h>
#include <search.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/size.h"
#include "tests/unit/unit.h"
#include "trace/stack.h"
#include "trace/stack_native.h"

static size_t compared;

__attribute__((noinline)) static void compare_with_backtrace(void)
{
    void *caller = __builtin_return_address(0), *frames[STACK_NATIVE_FRAMES + 2];
    void **end = frames + backtrace(frames, COUNT_OF(frames));
    void **expected = frames + (frames[1] == caller ? 1 : 2); /* a sanitizer wraps backtrace */
    size_t count = size_min((size_t)(end - expected), STACK_NATIVE_FRAMES);
    struct call_stack *stack = stack_capture(caller, NULL);

    ck_assert_uint_eq(stack->count, count);
    for (compared = 0; compared < count; compared++)
        ck_assert_ptr_eq((void *)stack->frames[compared].native.address, expected[compared]);
    stack_release(stack);
}

static int depth_left;

/* Each level has a frame of its own size, and some of the C library's. */
static int descend(const void *a, const void *b)
{
    volatile char room[depth_left * 100 + 1];
    size_t one = 1;

    room[0] = (char)(a == b);
    if (depth_left--)
        lfind("", "", &one, 1, descend);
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

static volatile uintptr_t outermost, signal_return;

__attribute__((noinline)) static uintptr_t outermost_frame(void)
{
    const struct call_stack *stack = stack_capture(__builtin_return_address(0), NULL);

    return stack->frames[stack->count - 1].native.address;
}

/* The kernel puts the address that a handler returns to just below the context. */
static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    signal_return = ((uintptr_t *)context)[-1];
    outermost = outermost_frame();
}

UNIT_TEST(a_stack_ends_at_a_signal_frame)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO},
              NULL);
    ck_assert_int_eq(raise(SIGUSR1), 0);
    ck_assert_uint_ne(signal_return, 0);
    ck_assert_uint_eq(outermost, signal_return);
}

UNIT_TEST(a_stack_that_runs_into_a_guard_page_is_left_there)
{
    size_t words = ARCH_PAGE / sizeof(uintptr_t), steps = 0;
    uintptr_t *page = mmap(NULL, 2 * ARCH_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t at_entry = (uintptr_t)outermost_frame + 1; /* where a frame is one word */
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
