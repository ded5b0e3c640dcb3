/* A pool of one's own, on the same core and policy as the device pools. The default pinned and
 * managed pools are such pools too.
 *
 * Its blocks are offsets from their chunk's base, so an upstream need keep to no alignment. One
 * lock covers all of it, the upstream's calls included. */
#include "api/queues.h"
#include "api/upstream.h"
#include "api/wait.h"
#include "pool/policy.h"
#include "pool/runs.h"

struct own_pool {
    struct resource resource;
    struct upstream upstream;
    struct sizing_options sizing;
    struct policy policy;
    struct pool pool;
    struct queues queues;
    struct map bases;              /* of the chunks */
    const struct pool_chunk *kept; /* the initial chunk, or NULL */
    bool is_overgrown; /* it grew when idle chunks should have gone first, but that meant a wait */
};

/* A request on its way. */
struct attempt {
    struct own_pool *own;
    const struct errand *errand;
    struct timeline *taker; /* NULL unless it may have memory that is pending on its stream */
    size_t size;            /* rounded */
    struct piece *piece;    /* the answer */
};

static void forget_all(struct own_pool *own)
{
    queues_forget(&own->queues);
    pool_clear(&own->pool);
    map_clear(&own->bases);
    policy_init(&own->policy, &own->sizing);
    own->kept = NULL;
}

static gpupool_status lock(struct own_pool *own, const struct errand *errand)
{
    bool is_lost;

    PASS(upstream_lock(&own->upstream, errand, &is_lost));
    if (unlikely(is_lost))
        forget_all(own);
    return GPUPOOL_OK;
}

/* The status of `work`, in which `own` is the errand's pool, locked. */
#define LOCKED(errand, work)                                                                \
    ({                                                                                      \
        struct own_pool *own = container_of((errand)->resource, struct own_pool, resource); \
        gpupool_status locked_status = lock(own, errand);                                   \
        if (locked_status == GPUPOOL_OK) {                                                  \
            locked_status = (work);                                                         \
            upstream_unlock(&own->upstream);                                                \
        }                                                                                   \
        locked_status;                                                                      \
    })

/* Sets `*piece` to the live piece that spans the new chunk. */
static gpupool_status add_chunk(struct own_pool *own, const struct errand *errand, size_t length,
                                struct piece **piece)
{
    void *base;

    PASS(upstream_get(&own->upstream, errand, length, &base));
    *piece = pool_add_chunk(&own->pool, 0, length, SHELF_LARGE, true);
    if (*piece && map_put(&own->bases, (uintptr_t)piece_chunk(*piece), base)) {
        policy_note_growth(&own->policy, &own->pool);
        return GPUPOOL_OK;
    }
    if (*piece)
        pool_remove_chunk(*piece);
    *piece = NULL;
    upstream_put(&own->upstream, errand, base, length);
    return NO_RECORDS;
}

/* Gives back settled idle chunks, until `wanted` bytes have gone or none is left. */
static gpupool_status shed(struct own_pool *own, const struct errand *errand, size_t wanted)
{
    list_for_each (struct pool_chunk, chunk, &own->pool.idle_chunks, idle_link) {
        struct piece *piece = piece_of(chunk->chunk.first);
        size_t size = chunk->chunk.size;

        if (!wanted || chunk == own->kept || !block_spans_chunk(&piece->block) || piece->timeline)
            continue;
        PASS(upstream_put(&own->upstream, errand, map_get(&own->bases, (uintptr_t)chunk), size));
        map_remove(&own->bases, (uintptr_t)chunk);
        pool_remove_chunk(pool_take_run(piece, size));
        wanted = size_excess(wanted, size);
    }
    return GPUPOOL_OK;
}

static bool take_ready(struct attempt *attempt)
{
    struct pool *pool = &attempt->own->pool;

    attempt->piece = pool_take(pool, attempt->taker, attempt->size, &(bool){false});
    if (attempt->piece)
        return true;

    struct run run = run_for_request(pool, attempt->taker, attempt->size, false);
    attempt->piece = run.first ? pool_take_run(run.first, run.length) : NULL;
    return attempt->piece != NULL;
}

/* Has the stream wait for others' frees, which holds up no thread. */
static gpupool_status take_after_others(struct attempt *attempt)
{
    struct run run;

    while (
        (run = run_for_request(&attempt->own->pool, attempt->taker, attempt->size, true)).obstacle)
        PASS(queues_wait_for(attempt->errand, attempt->taker, run.obstacle));
    attempt->piece = run.first ? pool_take_run(run.first, run.length) : NULL;
    return GPUPOOL_OK;
}

/* Tries ever smaller chunks, from `length` down to the request. */
static gpupool_status grow(struct attempt *attempt, size_t length)
{
    gpupool_status status;

    do
        status = add_chunk(attempt->own, attempt->errand, length, &attempt->piece);
    while (status == GPUPOOL_OUT_OF_MEMORY &&
           (length = policy_smaller_chunk(length, attempt->size)));
    PASS(status);

    struct piece *rest = pool_cut(attempt->piece, attempt->size);
    if (rest)
        pool_put(rest);
    return GPUPOOL_OK;
}

/* Leaves the attempt unanswered if there is no room, unless that `is_final`. The driver's free
 * waits for the whole device, so before then only a pool on the host gives chunks back. */
static gpupool_status try_growing(struct attempt *attempt, bool is_final)
{
    struct own_pool *own = attempt->own;
    size_t length = policy_plan(&own->policy, &own->pool, attempt->size, SIZE_MAX).length, room;
    size_t excess = policy_excess(&own->policy, &own->pool, length, attempt->size);

    if (is_final || own->resource.place == GPUPOOL_HOST)
        PASS(shed(own, attempt->errand, is_final ? SIZE_MAX : excess));
    else if (excess && pool_idle_chunk_bytes(&own->pool))
        own->is_overgrown = true;
    PASS(upstream_room(&own->upstream, attempt->errand, 0, &room));
    if (room < attempt->size && !is_final)
        return GPUPOOL_OK;

    length = size_max(size_min(length, align_down(room, POOL_GRANULE)), attempt->size);
    gpupool_status status = grow(attempt, length);
    return status == GPUPOOL_OUT_OF_MEMORY && !is_final ? GPUPOOL_OK : status;
}

/* A search by size alone can miss the one block whose place leaves room for the padding. */
static gpupool_status take_after_everything(struct attempt *attempt)
{
    struct own_pool *own = attempt->own;
    struct piece *first;

    /* What was freed during the first wait is waited for with the lock held, so that this ends. */
    attempt->taker = NULL;
    PASS(queues_outwait(&own->queues, &own->upstream.mutex));
    PASS(queues_settle(&own->queues, true, NULL));
    if (take_ready(attempt))
        return GPUPOOL_OK;
    if (pool_largest_request(&own->pool, &first) < attempt->size)
        return try_growing(attempt, true);
    attempt->piece =
        pool_take_run(first, attempt->size + pool_padding(&first->block, attempt->size));
    return GPUPOOL_OK;
}

SLOW_PATH static gpupool_status take_slowly(struct attempt *attempt)
{
    struct own_pool *own = attempt->own;

    if (attempt->size > own->upstream.limit - own->pool.used)
        return upstream_refuse(&own->upstream, attempt->size);
    PASS(queues_settle(&own->queues, false, attempt->taker));
    if (!take_ready(attempt))
        PASS(try_growing(attempt, false));
    if (!attempt->piece && attempt->taker)
        PASS(take_after_others(attempt));
    return attempt->piece ? GPUPOOL_OK : take_after_everything(attempt);
}

/* The CPU may touch pinned memory at once, so no stream's order is any use to it. */
static gpupool_status find_taker(struct own_pool *own, const struct errand *errand,
                                 struct timeline **taker)
{
    *taker = NULL;
    if (!errand->stream || own->resource.place == GPUPOOL_PINNED)
        return GPUPOOL_OK;
    return queues_find(&own->queues, errand, taker);
}

static gpupool_status take(struct own_pool *own, const struct errand *errand, struct lease *lease)
{
    struct attempt attempt = {own, errand, .size = pool_round(lease->size)};

    PASS(find_taker(own, errand, &attempt.taker));
    if (!take_ready(&attempt))
        PASS(take_slowly(&attempt));
    pool_note_use(&own->pool);
    lease->token = attempt.piece;
    lease->base = map_get(&own->bases, (uintptr_t)piece_chunk(attempt.piece));
    lease->address = (char *)lease->base + piece_address(attempt.piece, attempt.size);
    return GPUPOOL_OK;
}

static gpupool_status allocate(const struct errand *errand, struct lease *lease,
                               struct wishes *wishes)
{
    (void)wishes;
    return LOCKED(errand, take(own, errand, lease));
}

/* With no stream, the caller has just waited for the device, so giving chunks back costs little. */
static gpupool_status put(struct own_pool *own, const struct errand *errand, struct piece *piece)
{
    if (unlikely(own->is_overgrown) && !errand->stream) {
        own->is_overgrown = false;
        policy_forget_peak(&own->policy);
        PASS(queues_settle(&own->queues, false, NULL));
        PASS(shed(own, errand, policy_excess(&own->policy, &own->pool, 0, 0)));
    }
    return queues_put(&own->queues, errand, piece);
}

static gpupool_status free_block(const struct errand *errand, struct lease *lease)
{
    if (!errand->stream)
        PASS(errand_wait(errand));
    return LOCKED(errand, put(own, errand, lease->token));
}

static gpupool_status shorten(struct own_pool *own, const struct errand *errand,
                              struct piece *piece, size_t length)
{
    struct piece *rest = pool_split(piece, length);
    gpupool_status status = rest ? queues_put(&own->queues, errand, rest) : GPUPOOL_OK;

    if (status != GPUPOOL_OK)
        pool_rejoin(piece, rest);
    return status;
}

static gpupool_status resize_in_place(struct own_pool *own, const struct errand *errand,
                                      const struct lease *lease, size_t size, bool *is_done)
{
    struct piece *piece = lease->token;
    size_t offset = (size_t)((char *)lease->address - (char *)lease->base);
    size_t length = offset - piece->block.address + align_up(size, POOL_GRANULE);
    struct timeline *taker;

    *is_done = true;
    if (length <= piece->block.size)
        return shorten(own, errand, piece, length);

    PASS(find_taker(own, errand, &taker));
    if (!run_extends(piece, taker, length))
        PASS(queues_settle(&own->queues, false, taker));
    *is_done = run_extends(piece, taker, length);
    if (*is_done) {
        pool_extend(piece, length);
        pool_note_use(&own->pool);
    }
    return GPUPOOL_OK;
}

static gpupool_status resize(const struct errand *errand, struct lease *lease, size_t size,
                             bool *is_done)
{
    return LOCKED(errand, resize_in_place(own, errand, lease, size, is_done));
}

static gpupool_status release_idle(struct own_pool *own, const struct errand *errand,
                                   size_t *released)
{
    PASS(errand->stream ? queues_settle(&own->queues, false, NULL)
                        : queues_outwait(&own->queues, &own->upstream.mutex));

    size_t before = own->upstream.held;
    PASS(shed(own, errand, SIZE_MAX));
    *released = before - own->upstream.held;
    return GPUPOOL_OK;
}

static gpupool_status release(const struct errand *errand, size_t *released)
{
    if (errand->stream)
        PASS(errand_wait(errand));
    return LOCKED(errand, release_idle(own, errand, released));
}

static gpupool_status survey(const struct own_pool *own, const struct errand *errand,
                             gpupool_stats *stats)
{
    size_t idle = pool_idle_chunk_bytes(&own->pool), room;

    if (own->kept && !own->kept->live_pieces)
        idle -= own->kept->chunk.size;
    PASS(upstream_room(&own->upstream, errand, idle, &room));
    upstream_measure(&own->upstream, stats);
    stats->used = own->pool.used;
    stats->smallest_pooled = POOL_GRANULE;
    stats->largest_pooled = SIZE_MAX;
    stats->largest_allocation =
        size_max(pool_round_down(room), pool_largest_request(&own->pool, &(struct piece *){NULL}));
    stats->percent_free = percent_free(stats->used, stats->reserved);
    return GPUPOOL_OK;
}

static gpupool_status measure(const struct errand *errand, gpupool_stats *stats)
{
    return LOCKED(errand, survey(own, errand, stats));
}

static gpupool_status add_initial_chunk(struct own_pool *own, const struct errand *errand)
{
    struct piece *piece;

    if (!own->sizing.initial)
        return GPUPOOL_OK;
    PASS(add_chunk(own, errand, own->sizing.initial, &piece));
    own->kept = piece_chunk(piece);
    pool_put(piece);
    return GPUPOOL_OK;
}

static gpupool_status fill(const struct errand *errand)
{
    return LOCKED(errand, add_initial_chunk(own, errand));
}

static gpupool_status release_all(struct own_pool *own, const struct errand *errand)
{
    PASS(release_idle(own, errand, &(size_t){0}));

    const struct pool_chunk *kept = own->kept;
    own->kept = NULL;
    gpupool_status status = shed(own, errand, SIZE_MAX);
    own->kept = kept;
    PASS(status);
    forget_all(own);
    return GPUPOOL_OK;
}

static gpupool_status empty(const struct errand *errand)
{
    return LOCKED(errand, release_all(own, errand));
}

struct resource *own_pool_new(const gpupool_config *config)
{
    static const struct resource_type type = {.allocate = allocate,
                                              .free = free_block,
                                              .resize = resize,
                                              .release = release,
                                              .measure = measure,
                                              .fill = fill,
                                              .empty = empty};
    struct own_pool *own = (struct own_pool *)resource_new(&type, sizeof(*own));

    if (!own)
        return NULL;
    upstream_init(&own->upstream, &config->upstream, config->limit);
    own->sizing.initial = size_min(align_up(config->initial, POOL_GRANULE),
                                   align_down(own->upstream.limit, POOL_GRANULE));
    own->sizing.reallocate = config->growth;
    policy_init(&own->policy, &own->sizing);
    pool_init(&own->pool, true);
    own->queues.pool = &own->pool;
    return &own->resource;
}
