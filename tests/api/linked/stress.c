/* Threads that pass blocks to one another, with work pending on them, while pools come and go. */
#include "tests/api/linked/subjects.h"
#include "tests/random.h"

#define THREADS 4
#define STEPS 600

struct parcel {
    gpupool_pool *pool;
    void *block;
    size_t size;
    uint32_t value;
    bool is_host;
};

struct worker {
    uint64_t random;
    CUstream stream, side;
};

static const gpupool_config configs[] = {
    {.place = GPUPOOL_HOST, .growth = 2 * MIB},
    {.place = GPUPOOL_PINNED, .is_unpooled = true},
    {.place = GPUPOOL_MANAGED, .growth = 2 * MIB},
    {.place = 0, .initial = 32 * MIB, .limit = 32 * MIB},
};

static CUcontext context;
static gpupool_pool *pools[2 * COUNT_OF(configs)]; /* each of those, then its place's default one */
static gpupool_streams *streams;
static struct parcel *mailboxes[32];

static CUstream stream_for(const struct worker *worker, const struct parcel *parcel)
{
    return parcel->is_host ? NULL : worker->stream;
}

static void mark(const struct parcel *parcel, uint32_t value, CUstream stream)
{
    uint32_t *words = parcel->block;

    if (parcel->is_host)
        words[0] = words[parcel->size / sizeof(*words) - 1] = value;
    else
        stamp(address_of(words), parcel->size, value, stream);
}

static struct parcel *pack(struct worker *worker)
{
    struct parcel *parcel = malloc(sizeof(*parcel));
    size_t choice = random_below(&worker->random, COUNT_OF(pools));

    expect(parcel);
    *parcel = (struct parcel){.pool = pools[choice],
                              .size = sizeof(uint32_t) * random_size(&worker->random, 17),
                              .value = (uint32_t)random_next(&worker->random),
                              .is_host = configs[choice / 2].place == GPUPOOL_HOST};
    CUstream stream = random_below(&worker->random, 8) ? stream_for(worker, parcel) : NULL;
    parcel->block = allocate(parcel->pool, parcel->size, stream);
    mark(parcel, parcel->value, worker->stream);
    if (random_below(&worker->random, 4) == 0)
        works(gpupool_reallocate(parcel->pool, &parcel->block, 2 * parcel->size,
                                 stream_for(worker, parcel)));
    ok(cuStreamSynchronize(worker->stream));
    return parcel;
}

/* The last writes are left pending: they would land in the next owner's block if that came early.
 */
static void unpack(struct worker *worker, struct parcel *parcel)
{
    const uint32_t *words = parcel->block;
    size_t way = parcel->is_host ? 0 : random_below(&worker->random, 3);

    expect(describe(words).pool == parcel->pool);
    if (parcel->is_host)
        expect(words[0] == parcel->value && words[parcel->size / 4 - 1] == parcel->value);
    else
        expect_stamp(address_of(words), parcel->size, parcel->value);

    mark(parcel, 0, way ? worker->side : worker->stream);
    if (way == 1)
        works(gpupool_record_use(parcel->pool, parcel->block, worker->side));
    if (way == 2) {
        works(gpupool_retain(parcel->pool, parcel->block));
        works(gpupool_free(parcel->pool, parcel->block, worker->side));
    }
    works(gpupool_free(parcel->pool, parcel->block, stream_for(worker, parcel)));
    free(parcel);
}

static void do_a_chore(struct worker *worker)
{
    gpupool_pool *pool = pools[random_below(&worker->random, COUNT_OF(pools))];
    gpupool_scope *scope;
    gpupool_stats stats;

    switch (random_below(&worker->random, 40)) {
    case 0:
        release(pool, NULL);
        break;
    case 1:
        stats = stats_of(pool);
        expect_that(stats.live, <=, stats.peak_live);
        works(gpupool_mark("chore"));
        break;
    case 2:
        pool = own_pool(.upstream = upstream_of(pool_of(0)), .growth = MIB);
        works(gpupool_scope_create(pool, "a", &(gpupool_field){1, 0}, 1, 0, worker->side, &scope));
        works(gpupool_scope_drop(scope, worker->side));
        works(gpupool_destroy(pool));
        break;
    case 3:
        ok(cuStreamDestroy(worker->side));
        worker->side = new_stream();
        break;
    default:
        break;
    }
}

static void *work(void *seed)
{
    struct worker worker = {.random = (uintptr_t)seed, .stream = CU_STREAM_PER_THREAD};

    ok(cuCtxSetCurrent(context));
    worker.side = new_stream();
    if (worker.random % THREADS)
        works(gpupool_streams_get(streams, GPUPOOL_NEXT_STREAM, &worker.stream));
    for (int step = 0; step < STEPS; step++) {
        struct parcel **mailbox = &mailboxes[random_below(&worker.random, COUNT_OF(mailboxes))];
        struct parcel *parcel = __atomic_exchange_n(mailbox, pack(&worker), __ATOMIC_ACQ_REL);

        if (parcel)
            unpack(&worker, parcel);
        do_a_chore(&worker);
    }
    ok(cuStreamDestroy(worker.side));
    return NULL;
}

static void run_threads(void *(*body)(void *), uintptr_t first_argument)
{
    pthread_t threads[THREADS];

    for (uintptr_t i = 0; i < THREADS; i++)
        ok(pthread_create(&threads[i], NULL, body, (void *)(first_argument + i)));
    for (size_t i = 0; i < THREADS; i++)
        ok(pthread_join(threads[i], NULL));
}

TEST(threads_share_pools_of_every_kind_with_the_default_device_pool)
{
    void (*dawdle)(unsigned) = DRIVERS_OWN(gpusim_dawdle);

    context = use_device(0);
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        pools[i] = i % 2 ? pool_of(configs[i / 2].place) : create_pool(&configs[i / 2]);
    works(gpupool_streams_create(0, 2, &streams));
    if (dawdle)
        dawdle(64);
    run_threads(work, 0);
    run_threads(work, THREADS);

    struct worker last = {0, new_stream(), new_stream()};
    for (size_t i = 0; i < COUNT_OF(mailboxes); i++)
        unpack(&last, mailboxes[i]);
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        expect_that(stats_of(pools[i]).live, ==, 0);
        if (i % 2)
            release(pools[i], NULL);
        else
            works(gpupool_destroy(pools[i]));
    }
    expect_that(stats_of(pool_of(0)).reserved, ==, 0);
    works(gpupool_streams_destroy(streams));
}

static struct {
    gpupool_pool *pool;
    gpupool_scope *scope;
    void *blocks[256];
    size_t frees, fields;
} contest;

static void *contend(void *unused)
{
    for (size_t i = 0; i < COUNT_OF(contest.blocks); i++) {
        void *field;

        if (gpupool_free(contest.pool, contest.blocks[i], CU_STREAM_PER_THREAD) == GPUPOOL_OK)
            __atomic_add_fetch(&contest.frees, 1, __ATOMIC_RELAXED);
        if (gpupool_scope_allocate(contest.scope, i, 1, &field) == GPUPOOL_OK) {
            __atomic_add_fetch(&contest.fields, 1, __ATOMIC_RELAXED);
            works(gpupool_scope_free(contest.scope, field, CU_STREAM_PER_THREAD));
        }
    }
    return unused;
}

POOL_TEST(ON_DEVICE, of_threads_that_race_for_a_reference_or_a_field_one_wins)
{
    gpupool_field fields[COUNT_OF(contest.blocks)];

    contest.pool = pool;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        fields[i] = (gpupool_field){1, GPUPOOL_ANY_OFFSET};
        contest.blocks[i] = allocate(pool, 1, NULL);
        works(gpupool_retain(pool, contest.blocks[i]));
    }
    works(gpupool_scope_create(pool, "a", fields, COUNT_OF(fields), 0, NULL, &contest.scope));
    SIMULATOR(gpusim_dawdle)(16);
    run_threads(contend, 0);
    expect(contest.frees == 2 * COUNT_OF(fields) && contest.fields == COUNT_OF(fields));
    works(gpupool_scope_drop(contest.scope, NULL));
}

static void *use_until_destroyed(void *index)
{
    gpupool_status status;
    void *block;

    if ((uintptr_t)index == THREADS - 1) {
        while (gpupool_destroy(contest.pool) == GPUPOOL_BUSY)
            sched_yield();
    }
    while ((status = gpupool_allocate(contest.pool, SMALL, NULL, &block)) == GPUPOOL_OK) {
        works(gpupool_free(contest.pool, memset(block, 1, SMALL), NULL));
        sched_yield();
    }
    expect(status == GPUPOOL_INVALID_ARGUMENT);
    return NULL;
}

TEST(a_pool_that_is_destroyed_under_its_users_gives_them_a_status)
{
    for (int round = 0; round < 100; round++) {
        contest.pool = own_pool(.place = round % 2 ? GPUPOOL_HOST : GPUPOOL_PINNED);
        run_threads(use_until_destroyed, 0);
    }
}
