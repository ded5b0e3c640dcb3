/* Cancellation, signals and exits that come while a thread is in the heap. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/preload/host/libraries/early.h"
#include "tests/preload/host/support.h"

static void *allocate_with_cancel_pending(void *has_returned)
{
    pthread_cancel(pthread_self());
    free(malloc(8 * MIB));
    free(malloc(512 * MIB));
    malloc_trim(0);
    *(bool *)has_returned = true;
    pthread_testcancel();
    return NULL;
}

static void expect_no_cancellation(void)
{
    bool has_returned = false;
    void *result;

    pthread_join(start_thread(allocate_with_cancel_pending, &has_returned), &result);
    if (!has_returned)
        _exit(EXIT_FAILURE); /* a report would wait for the lock that the thread took with it */
    expect(result == PTHREAD_CANCELED);
}

TEST(cancel_waits_for_a_refusal, .environment = "GPUPOOL_HOST_LIMIT=64M", .says = "refusing")
{
    expect_no_cancellation();
}

TEST(cancel_waits_for_a_measure_of_memory, .environment = "GPUPOOL_HOST_FRACTION=0.01")
{
    expect_no_cancellation();
}

TEST(cancel_waits_for_the_trace_and_the_sweeper, .environment = "GPUPOOL_TRACE=@/trace")
{
    expect_no_cancellation();
}

static volatile sig_atomic_t forks;

static void fork_and_wait(int signal_number)
{
    int saved_errno = errno;
    pid_t child = fork();

    (void)signal_number;
    if (child == 0)
        _exit(EXIT_SUCCESS);
    forks += waitpid(child, NULL, 0) == child;
    errno = saved_errno;
}

/* As a crash reporter or a watchdog does. glibc allows it in a program with one thread. */
TEST(a_signal_handler_may_fork)
{
    const struct timeval period = {.tv_usec = 1000};

    early_stop_allocating();
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = fork_and_wait}, NULL);
    expect_that(setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL), ==, 0);
    while (forks < 50)
        free(malloc(100 * KIB));
    signal(SIGPROF, SIG_IGN);
}
