/* Seeded random calls on a fixed pool, against a model that says what each must do. */
#include "tests/api/linked/subjects.h"
#include "tests/random.h"

#define CAPACITY (768 * KIB) /* too small for a block that is padded to a page */
#define SLOTS 48
#define CHECKED_BYTES 256

struct slot {
    char *start; /* NULL if the slot is empty */
    size_t size, references;
    uint64_t seed;
};

struct model {
    gpupool_pool *pool;
    char *base;
    struct slot slots[SLOTS];
    size_t peak;
    uint64_t random, failures;
};

/* The bytes from `address` to the next live block, or to the pool's end. */
static size_t room_after(const struct model *model, const char *address, const struct slot *except)
{
    size_t room = (size_t)(model->base + CAPACITY - address);

    for (const struct slot *slot = model->slots; slot < model->slots + SLOTS; slot++)
        if (slot != except && slot->start && slot->start >= address)
            room = size_min(room, (size_t)(slot->start - address));
    return room;
}

static size_t largest_gap(const struct model *model)
{
    size_t largest = room_after(model, model->base, NULL);

    for (const struct slot *slot = model->slots; slot < model->slots + SLOTS; slot++)
        if (slot->start)
            largest = size_max(
                largest, room_after(model, slot->start + align_up(slot->size, ALIGNMENT), NULL));
    return largest;
}

static void expect_agreement(struct model *model)
{
    gpupool_stats stats = stats_of(model->pool);
    size_t live = 0, used = 0;

    for (const struct slot *slot = model->slots; slot < model->slots + SLOTS; slot++) {
        if (!slot->start)
            continue;
        expect(slot->start >= model->base && slot->size <= room_after(model, slot->start, slot));
        live += slot->size;
        used += align_up(slot->size, ALIGNMENT);
    }
    model->peak = size_max(model->peak, live);
    expect_that(stats.live, ==, live);
    expect_that(stats.used, ==, used);
    expect_that(stats.peak_live, >=, model->peak);
    expect_that(stats.failures, ==, model->failures);
    expect_that(stats.largest_allocation, ==, largest_gap(model));
    expect_that(stats.percent_free * CAPACITY / 100 + 0.5, ==, CAPACITY - used);
}

/* Allocates if the slot is empty. */
static void resize(struct model *model, struct slot *slot)
{
    size_t size = random_size(&model->random, 19);
    bool fits_in_place = slot->start && size <= room_after(model, slot->start, slot);
    void *block = slot->start;

    if (slot->references > 1) {
        fails(gpupool_reallocate(model->pool, &block, size, NULL), BUSY);
    } else if (!fits_in_place && size > largest_gap(model)) {
        fails(gpupool_reallocate(model->pool, &block, size, NULL), OUT_OF_MEMORY);
        model->failures++;
    } else {
        works(gpupool_reallocate(model->pool, &block, size, NULL));
        expect_that(block == slot->start, ==, fits_in_place);
        if (slot->start)
            expect(has_pattern(block, size_min(size_min(size, slot->size), CHECKED_BYTES),
                               slot->seed));
        *slot = (struct slot){block, size, 1, random_next(&model->random)};
        write_pattern(block, size_min(size, CHECKED_BYTES), slot->seed);
    }
    expect(block == slot->start);
}

static void drop(struct model *model, struct slot *slot)
{
    gpupool_block_info info = describe(slot->start + random_below(&model->random, slot->size));

    expect(info.start == slot->start && info.size == slot->size && info.base == model->base);
    expect_that(info.references, ==, slot->references);
    expect(has_pattern(slot->start, size_min(slot->size, CHECKED_BYTES), slot->seed));
    works(gpupool_free(model->pool, slot->start, NULL));
    if (--slot->references == 0)
        slot->start = NULL;
}

static void play(gpupool_place place, uint64_t seed)
{
    struct model model = {.pool = fixed_pool(place, CAPACITY), .random = seed};

    model.base = allocate(model.pool, CAPACITY, NULL);
    works(gpupool_free(model.pool, model.base, NULL));
    for (int step = 0; step < 3000; step++) {
        struct slot *slot = &model.slots[random_below(&model.random, SLOTS)];
        size_t choice = slot->start ? random_below(&model.random, 10) : 0;

        if (choice < 5) {
            resize(&model, slot);
        } else if (choice < 9) {
            drop(&model, slot);
        } else {
            works(gpupool_retain(model.pool, slot->start));
            slot->references++;
        }
        expect_agreement(&model);
    }
    expect_that(model.failures, >, 0);
    for (struct slot *slot = model.slots; slot < model.slots + SLOTS; slot++)
        while (slot->start)
            drop(&model, slot);
    expect_agreement(&model);
    works(gpupool_destroy(model.pool));
}

TEST(a_fixed_pool_does_what_its_model_says, QUIET)
{
    use_device(0);
    for (gpupool_place place = 0; place >= GPUPOOL_MANAGED; place--)
        play(place, (uint64_t)place);
}
