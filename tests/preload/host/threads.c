/* Threads, and forks among them. */
#include <stdio.h>

#include "tests/preload/host/libraries/early.h"
#include "tests/preload/host/support.h"
#include "tests/random.h"

#define THREADS 4

static void *mailboxes[1024];
static bool is_over;

/* A block starts with its size, and the rest is that size's low byte. */
static void check_and_free(size_t *block)
{
    if (block)
        expect(is_filled(block + 1, *block, (int)*block));
    free(block);
}

static void swap_blocks(uint64_t *random, int count)
{
    for (int i = 0; i < count; i++) {
        size_t size = random_size(random, i % 64 ? 12 : 20);
        size_t *block = malloc(sizeof(size) + size / 2);

        block = realloc(block, sizeof(size) + size);
        expect(block);
        *block = size;
        memset(block + 1, (int)size, size);
        check_and_free(__atomic_exchange_n(&mailboxes[random_below(random, COUNT_OF(mailboxes))],
                                           block, __ATOMIC_ACQ_REL));
    }
}

static void *swap_a_while(void *seed)
{
    uint64_t random = (uintptr_t)seed;

    swap_blocks(&random, 10000);
    malloc_trim(0);
    return NULL;
}

static void stress(void)
{
    for (uintptr_t round = 0; round < 5; round++) {
        pthread_t threads[THREADS];

        for (uintptr_t i = 0; i < THREADS; i++)
            threads[i] = start_thread(swap_a_while, (void *)(round * THREADS + i));
        for (size_t i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < COUNT_OF(mailboxes); i++)
        check_and_free(mailboxes[i]);
}

TEST(blocks_pass_between_threads_that_come_and_go)
{
    stress();
}

TEST(blocks_pass_between_threads_with_nothing_kept, .library_only = true,
     .environment = "GPUPOOL_HOST_KEEP=0 GPUPOOL_HOST_REALLOCATE=512K GPUPOOL_TRACE=@/trace")
{
    stress();
}

static pthread_key_t key;

/* Its key is newer than the library's, so it runs after the thread has lost its cache. */
static void allocate_while_exiting(void *block)
{
    free(block);
    free(filled(5000, 1));
}

static void *live_briefly(void *block)
{
    free(block);
    for (size_t size = 16; size < 64 * KIB; size *= 4)
        free(filled(size, 1));
    pthread_setspecific(key, malloc(100));
    return NULL;
}

TEST(ten_thousand_threads_leave_nothing_behind)
{
    size_t before = 0;

    expect_that(pthread_key_create(&key, allocate_while_exiting), ==, 0);
    for (int i = 0; i < 10000; i++) {
        pthread_join(start_thread(live_briefly, filled(1000, 1)), NULL);
        if (i == 100)
            before = resident_bytes();
    }
    expect_that(resident_bytes(), <, before + 4 * MIB);
}

static void *consume(void *pipe_end)
{
    void *batch[64];

    while (read(*(int *)pipe_end, batch, sizeof(batch)) == sizeof(batch))
        for (size_t i = 0; i < COUNT_OF(batch); i++)
            free(batch[i]);
    return NULL;
}

TEST(a_consumers_frees_get_back_to_the_producer)
{
    size_t before = resident_bytes(), early = 0;
    void *batch[64];
    int ends[2];

    expect_that(pipe(ends), ==, 0);
    pthread_t consumer = start_thread(consume, &ends[0]);
    for (int round = 0; round < 20000; round++) {
        for (size_t i = 0; i < COUNT_OF(batch); i++)
            batch[i] = filled(200, 1);
        expect_that(write(ends[1], batch, sizeof(batch)), ==, sizeof(batch));
        if (round == 2000)
            early = resident_bytes();
    }
    close(ends[1]);
    pthread_join(consumer, NULL);
    expect_that(resident_bytes(), <, before + 16 * MIB);
    expect_that(resident_bytes(), <, early + 4 * MIB);
}

static void *repeat(void *step)
{
    while (!load_relaxed(&is_over))
        ((void (*)(void))step)();
    return NULL;
}

static void swap_some(void)
{
    static __thread uint64_t random;

    swap_blocks(&random, 200);
}

static void trim(void)
{
    malloc_trim(0);
}

static void fork_beside(void (*first)(void), void (*second)(void))
{
    pthread_t threads[] = {start_thread(repeat, first), start_thread(repeat, second)};

    for (int i = 0; i < 100; i++)
        in_child(swap_some);
    store_relaxed(&is_over, true);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
}

TEST(a_fork_among_busy_threads_leaves_a_working_heap)
{
    fork_beside(swap_some, trim);
}

TEST(a_fork_among_traced_threads_leaves_a_working_heap, .library_only = true,
     .environment = "GPUPOOL_TRACE=@/trace GPUPOOL_TRACE_HOST=1K GPUPOOL_TRACE_SIZE=1M")
{
    fork_beside(swap_some, early_allocate_under_lock);
}

TEST(an_earlier_librarys_fork_handlers_may_lock_and_allocate)
{
    fork_beside(early_allocate_under_lock, swap_some);
}

static FILE *long_line;

/* Allocates with the stream locked. */
static void read_line(void)
{
    char *line = NULL;
    size_t capacity = 0;

    rewind(long_line);
    expect_that(getline(&line, &capacity, long_line), >, 0);
    free(line);
}

/* Waits for each stream with their list locked. */
static void flush_all(void)
{
    fflush(NULL);
}

TEST(a_fork_beside_stdio_does_not_deadlock)
{
    long_line = tmpfile();
    expect(long_line && fwrite(filled(200 * KIB, 'x'), 200 * KIB, 1, long_line));
    fork_beside(read_line, flush_all);
}

static char *survivor;
static size_t parent_resident;

static void check_survivor(void)
{
    expect(is_filled(survivor, 32 * MIB, 's'));
}

static void reuse_and_fork_again(void)
{
    expect_that(resident_bytes(), <, parent_resident - 48 * MIB);
    survivor = calloc(32, MIB);
    expect(survivor && is_filled(survivor, 32 * MIB, 0));
    memset(survivor, 's', 32 * MIB);
    in_child(check_survivor);
}

TEST(a_child_inherits_blocks_but_no_idle_pages, .library_only = true)
{
    free(filled(64 * MIB, 'i'));
    parent_resident = resident_bytes();
    in_child(reuse_and_fork_again);
    survivor = filled(32 * MIB, 's');
    in_child(check_survivor);
}
