/* The memory of threads that sleep, and the library's own thread. */
#include <semaphore.h>

#include "tests/preload/host/support.h"

#define WORKERS 48

static sem_t has_worked, may_end;

static void *work_then_sleep(void *unused)
{
    for (size_t size = KIB; size < 64 * KIB; size += size / 5)
        burst(8 * size, size);
    sem_post(&has_worked);
    sem_wait(&may_end);
    return unused;
}

static pthread_t start_idle_thread(void)
{
    pthread_t thread = start_thread(work_then_sleep, NULL);

    sem_wait(&has_worked);
    return thread;
}

/* Each thread holds its blocks until all have theirs, so that none can reuse another's. */
static void *hold_then_sleep(void *barrier)
{
    void *blocks[64];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = filled((i / 8 + 1) * 7 * KIB, 'w');
    pthread_barrier_wait(barrier);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
    free(malloc(MIB));
    sem_post(&has_worked);
    sem_wait(&may_end);
    return NULL;
}

/* Returns what was resident before. */
static size_t fill_caches(void)
{
    static pthread_barrier_t barrier;
    size_t before = resident_bytes();

    pthread_barrier_init(&barrier, NULL, WORKERS);
    for (int i = 0; i < WORKERS; i++)
        start_thread(hold_then_sleep, &barrier);
    for (int i = 0; i < WORKERS; i++)
        sem_wait(&has_worked);
    expect_that(resident_bytes(), >, before + 64 * MIB);
    return before;
}

TEST(a_trim_empties_the_caches_of_idle_threads, .library_only = true)
{
    size_t before = fill_caches();

    malloc_trim(0);
    expect_that(resident_bytes(), <, before + 8 * MIB);
}

TEST(the_limit_does_not_refuse_for_the_caches_of_idle_threads, .library_only = true,
     .environment = "GPUPOOL_HOST_LIMIT=200M GPUPOOL_HOST_KEEP=all")
{
    fill_caches();
    expect_that(status_number("Threads:"), ==, WORKERS + 1);
    expect(malloc(190 * MIB));
}

static void *allocate_with_the_others(void *barrier)
{
    pthread_barrier_wait(barrier);

    void *block = malloc(24 * MIB);
    expect(block);
    return block;
}

static void allocate_all_at_once(void)
{
    pthread_barrier_t barrier;
    pthread_t threads[8];

    pthread_barrier_init(&barrier, NULL, COUNT_OF(threads));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(allocate_with_the_others, &barrier);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

/* Each child inherits the full caches. Keeping no pages makes a collection slow. */
TEST(the_limit_does_not_refuse_while_another_thread_collects, .library_only = true,
     .environment = "GPUPOOL_HOST_LIMIT=200M GPUPOOL_HOST_KEEP=0")
{
    fill_caches();
    for (int round = 0; round < 20; round++)
        in_child(allocate_all_at_once);
}

/* Every free fits in the cache. */
static void *do_little_then_sleep(void *barrier)
{
    void *blocks[8];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = filled(i % 2 ? 50 * KIB : 60 * KIB, 'w');
    pthread_barrier_wait(barrier);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
    sem_wait(&may_end);
    return NULL;
}

TEST(caches_that_never_overflowed_go_back_too, .library_only = true)
{
    static pthread_barrier_t barrier;
    size_t before = resident_bytes();

    pthread_barrier_init(&barrier, NULL, WORKERS + 1);
    for (int i = 0; i < WORKERS; i++)
        start_thread(do_little_then_sleep, &barrier);
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 600 && resident_bytes() >= before + 12 * MIB; i++)
        usleep(100000);
    expect_that(resident_bytes(), <, before + 12 * MIB);
}

TEST(idle_caches_and_pages_go_back_while_every_thread_sleeps, .library_only = true)
{
    size_t before = fill_caches();

    for (int i = 0; i < 600 && resident_bytes() >= before + 12 * MIB; i++)
        usleep(100000);
    expect_that(resident_bytes(), <, before + 12 * MIB);
}

TEST(threads_that_take_turns_do_not_each_add_a_cache_to_the_peak)
{
    size_t before = resident_bytes();

    for (int i = 0; i < WORKERS; i++)
        start_idle_thread();
    expect_that(KIB * status_number("VmHWM:"), <, before + 40 * MIB);
}

TEST(a_program_with_one_thread_gets_no_second)
{
    free(malloc(512 * MIB));
    expect_that(status_number("Threads:"), ==, 1);
}

static void stay_alone(void)
{
    usleep(1100000);
    free(malloc(512 * MIB));
    expect_that(status_number("Threads:"), ==, 1);
}

TEST(the_sweeper_ends_with_the_second_thread, .library_only = true)
{
    pthread_t thread = start_idle_thread();

    free(malloc(512 * MIB));
    expect_that(status_number("Threads:"), ==, 3);
    sem_post(&may_end);
    pthread_join(thread, NULL);
    wait_to_be_alone(1);
}

TEST(the_sweeper_ends_at_a_fork_and_the_child_gets_none, .library_only = true)
{
    start_idle_thread();
    free(malloc(512 * MIB));
    expect_that(status_number("Threads:"), ==, 3);
    in_child(stay_alone);
    expect_that(status_number("Threads:"), ==, 2);
}
