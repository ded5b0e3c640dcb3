/* The host heap under threads that come and go, and pass their blocks to each other. It is called
 * directly, so that this also runs under sanitizers, which own malloc. */
#include <pthread.h>
#include <unistd.h>

#include "base/clock.h"
#include "pool/host/slabs.h"
#include "tests/unit/host_fixture.h"

#define SEATS 4
#define GENERATIONS 5 /* of threads in each seat */
#define STEPS 1500    /* of each thread */
#define MAILBOXES 256

/* A thread swaps the record in its hand for a mailbox's. That takes no lock, which would order the
 * threads and hide races in the heap. */
static struct held records[MAILBOXES + SEATS], *mailboxes[MAILBOXES];

static struct seat {
    pthread_t thread;
    struct held *hand;
    uint64_t random;
} seats[SEATS];

static bool is_over;

static void *pass_blocks(void *argument)
{
    struct seat *seat = argument;
    struct cache *cache = random_below(&seat->random, 4) ? cache_create() : &no_cache;

    for (int step = 0; step < STEPS; step++) {
        struct held **mailbox = &mailboxes[random_below(&seat->random, MAILBOXES)];
        size_t size = random_size(&seat->random, step % 8 ? 17 : 22);

        take_random_step(cache, seat->hand, size, &seat->random);
        seat->hand = __atomic_exchange_n(mailbox, seat->hand, __ATOMIC_ACQ_REL);
    }
    if (cache != &no_cache)
        cache_destroy(cache);
    return NULL;
}

/* Blocks so large that the kernel moves them, while the heap's lock is free. */
static void *remap_blocks(void *unused)
{
    while (!load_relaxed(&is_over)) {
        char *block = heap_allocate(&no_cache, 40 * MIB, 1, false);

        require(block);
        *block = 'r';
        for (size_t size = 70 * MIB; size > 0; size = size == 70 * MIB ? 130 * MIB : size / 32) {
            block = heap_reallocate(&no_cache, block, size);
            require(block && *block == 'r');
        }
        heap_free(&no_cache, block);
        usleep(10000);
    }
    return unused;
}

/* All that the sweeper, a fork, malloc_trim and mallinfo do beside the program's threads. */
static void *tend(void *unused)
{
    for (uint64_t round = 0, start = clock_ns(); !load_relaxed(&is_over); round++) {
        heap_sweep(start + round * NS_PER_SECOND);
        caches_collect(NULL, false);
        require(pages_sweepable() + slabs_free_bytes() + pages_usage().used < 16 * GIB);
        if (round % 32 == 0) {
            heap_trim(&no_cache, 0);
            heap_before_fork();
            heap_after_fork(false);
        }
        usleep(2000);
    }
    return unused;
}

static void run_generations(void)
{
    for (int turn = 0; turn < (GENERATIONS + 1) * SEATS; turn++) {
        struct seat *seat = &seats[turn % SEATS];

        if (turn >= SEATS)
            require(pthread_join(seat->thread, NULL) == 0);
        if (turn < GENERATIONS * SEATS)
            require(pthread_create(&seat->thread, NULL, pass_blocks, seat) == 0);
    }
}

UNIT_LOOP_TEST(blocks_keep_their_contents_among_threads_that_come_and_go, HEAP_SETTINGS)
{
    pthread_t remapper, tender;

    configure(heap_settings[_i], (struct pages_hooks){0});
    for (int i = 0; i < MAILBOXES; i++)
        mailboxes[i] = &records[i];
    for (int i = 0; i < SEATS; i++)
        seats[i] = (struct seat){.hand = &records[MAILBOXES + i], .random = _i * SEATS + i};

    require(pthread_create(&remapper, NULL, remap_blocks, NULL) == 0);
    require(pthread_create(&tender, NULL, tend, NULL) == 0);
    run_generations();
    store_relaxed(&is_over, true);
    require(pthread_join(remapper, NULL) == 0 && pthread_join(tender, NULL) == 0);

    for (struct held *held = records; held < records + COUNT_OF(records); held++) {
        require_stamp(held->block, held->size, held->byte);
        if (held->block)
            heap_free(&no_cache, held->block);
    }
    require_empty();
}
