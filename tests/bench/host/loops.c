/* Allocation loops for compare.py. Usage: loops NAME. It prints the library that serves malloc.
 * Then each empty line of input runs a step, and is answered with the nanoseconds an operation
 * took. */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"
#include "tests/random.h"

#define BATCH 256
#define QUEUED_BATCHES 16

static uint64_t random_state;

/* Writes to a block, in a way that the compiler must keep. */
static void *touch(void *block)
{
    if (!block)
        abort();
    *(volatile char *)block = 1;
    return block;
}

static size_t pairs(void)
{
    size_t count = 1000000;

    for (size_t i = 0; i < count; i++)
        free(touch(malloc(64)));
    return count;
}

static size_t replace_at_random(void **live, size_t live_count, size_t smallest, size_t largest,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void **block = &live[random_below(&random_state, live_count)];

        free(*block);
        *block = touch(malloc(smallest + random_below(&random_state, largest - smallest + 1)));
    }
    return count;
}

static size_t random_small(void)
{
    static void *live[16384];

    return replace_at_random(live, COUNT_OF(live), 1, KIB, 500000);
}

static size_t random_medium(void)
{
    static void *live[1024];

    return replace_at_random(live, COUNT_OF(live), KIB, 64 * KIB, 100000);
}

static size_t random_large(void)
{
    static void *live[64];

    return replace_at_random(live, COUNT_OF(live), 64 * KIB, 8 * MIB, 10000);
}

static struct {
    void *batches[QUEUED_BATCHES][BATCH];
    _Alignas(64) size_t produced;
    _Alignas(64) size_t consumed;
    _Alignas(64) size_t end;
} queue;

static void *consume(void *unused)
{
    for (size_t batch = queue.consumed; batch < queue.end; batch++) {
        while (load_acquire(&queue.produced) == batch)
            sched_yield();
        for (size_t i = 0; i < BATCH; i++)
            free(queue.batches[batch % QUEUED_BATCHES][i]);
        store_release(&queue.consumed, batch + 1);
    }
    return unused;
}

static size_t cross_thread(void)
{
    size_t count = 2000;
    pthread_t consumer;

    queue.end += count;
    if (pthread_create(&consumer, NULL, consume, NULL) != 0)
        abort();
    for (size_t batch = queue.produced; batch < queue.end; batch++) {
        while (batch - load_acquire(&queue.consumed) == QUEUED_BATCHES)
            sched_yield();
        for (size_t i = 0; i < BATCH; i++)
            queue.batches[batch % QUEUED_BATCHES][i] = touch(malloc(64));
        store_release(&queue.produced, batch + 1);
    }
    pthread_join(consumer, NULL);
    return count * BATCH;
}

/* Two buffers, so that each gets in the other's way. Every new page is written to. */
static size_t growing_realloc(void)
{
    char *buffers[2] = {0};
    size_t count = 0;

    for (size_t old_size = 0, size = 4 * KIB; size < 128 * MIB; old_size = size, size += size / 8) {
        for (size_t i = 0; i < COUNT_OF(buffers); i++, count++) {
            buffers[i] = touch(realloc(buffers[i], size));
            for (size_t offset = old_size; offset < size; offset += 4 * KIB)
                touch(buffers[i] + offset);
        }
    }
    free(buffers[0]);
    free(buffers[1]);
    return count;
}

/* The child inherits the preload, so this is what an allocator adds to every small process. */
static size_t start_up(void)
{
    char *arguments[] = {"sh", "-c", ":", NULL};
    size_t count = 20;
    pid_t child;

    for (size_t i = 0; i < count; i++)
        if (posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ) != 0 ||
            waitpid(child, NULL, 0) != child)
            abort();
    return count;
}

/* 2 GiB in blocks of 64 bytes to 16 MiB, every page written to, and then all freed. */
static size_t burst(void)
{
    void **newest = NULL;
    size_t count = 0;

    for (size_t total = 0; total < 2 * GIB; count++) {
        size_t size = (size_t)64 << random_below(&random_state, 19);
        char *block = touch(malloc(size));

        for (size_t offset = 0; offset < size; offset += 4 * KIB)
            touch(block + offset);
        *(void **)block = newest;
        newest = (void **)block;
        total += size;
    }
    while (newest) {
        void **older = *newest;

        free(newest);
        newest = older;
    }
    return count;
}

/* The first step is the burst, and a later one is a single call. */
static size_t burst_then_call(void)
{
    static bool has_burst;

    if (has_burst) {
        free(touch(malloc(MIB)));
        return 1;
    }
    has_burst = true;
    return burst();
}

static size_t burst_and_trim(void)
{
    size_t count = burst();

    malloc_trim(0);
    return count;
}

static size_t untouched(void)
{
    static void *volatile blocks[2];

    blocks[0] = malloc(GIB);
    blocks[1] = calloc(1, GIB);
    if (!blocks[0] || !blocks[1])
        abort();
    return COUNT_OF(blocks);
}

/* Stacks and tables, of which only a little is used. Half are cleared, over memory used before. */
static size_t sparse(void)
{
    static char *blocks[1000];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = touch(malloc(MIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2) {
        free(blocks[i]);
        blocks[i] = touch(calloc(1, MIB));
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        touch(blocks[i] + MIB / 2);
    return COUNT_OF(blocks);
}

static sem_t has_worked;

static void *work_then_sleep(void *unused)
{
    static char *blocks[512];

    for (int round = 0; round < 8; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            size_t size = 1 + random_below(&random_state, (size_t)64 << i % 11);

            blocks[i] = memset(touch(malloc(size)), 1, size);
        }
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            free(touch(blocks[i]));
    }
    sem_post(&has_worked);
    pause();
    return unused;
}

/* A pool of threads, each of which has done one job. */
static size_t idle_threads(void)
{
    size_t count = 256;
    pthread_t thread;

    for (size_t i = 0; i < count; i++)
        if (pthread_create(&thread, NULL, work_then_sleep, NULL) != 0 || sem_wait(&has_worked) != 0)
            abort();
    return count;
}

static size_t idle_threads_and_trim(void)
{
    size_t count = idle_threads();

    malloc_trim(0);
    return count;
}

static const struct loop {
    const char *name;
    size_t (*step)(void); /* returns how many operations it made */
} loops[] = {
    {"pairs", pairs},
    {"random-small", random_small},
    {"random-medium", random_medium},
    {"random-large", random_large},
    {"cross-thread", cross_thread},
    {"realloc", growing_realloc},
    {"start-up", start_up},
    {"burst", burst_then_call},
    {"burst-trim", burst_and_trim},
    {"untouched", untouched},
    {"sparse", sparse},
    {"idle-threads", idle_threads},
    {"idle-trim", idle_threads_and_trim},
};

static void print_malloc_library(void)
{
    Dl_info info;

    puts(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &info) ? info.dli_fname : "unknown");
}

int main(int argc, char **argv)
{
    for (const struct loop *loop = loops; argc == 2 && loop < loops + COUNT_OF(loops); loop++) {
        if (strcmp(argv[1], loop->name) != 0)
            continue;
        setlinebuf(stdout);
        print_malloc_library();
        while (getchar() == '\n') {
            uint64_t start = clock_ns();
            size_t count = loop->step();

            printf("%f\n", (double)(clock_ns() - start) / (double)count);
        }
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "usage: %s NAME, where NAME is one of this file's loops\n", argv[0]);
    return 2;
}
