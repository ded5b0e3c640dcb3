#include "tests/api/linked/subjects.h"

#include "tests/random.h"

struct subject subject;

static void expect_no_violations(void)
{
    uint64_t (*violations)(void) = DRIVERS_OWN(gpusim_violations);

    if (violations)
        expect_that(violations(), ==, 0);
}

/* Unlike the harness's proof, this is for the runs alone too. */
__attribute__((constructor)) static void check_at_exit(void)
{
    ok(atexit(expect_no_violations));
}

static void *take_chunk(void *pool, size_t size)
{
    void *chunk;

    gpupool_allocate(pool, size, NULL, &chunk);
    return chunk;
}

static void give_chunk(void *pool, void *chunk, size_t size)
{
    expect_that(describe(chunk).size, ==, size);
    works(gpupool_free(pool, chunk, NULL));
}

gpupool_upstream upstream_of(gpupool_pool *pool)
{
    return (gpupool_upstream){take_chunk, give_chunk, pool};
}

static gpupool_pool *open_subject(void)
{
    switch (subject.kind) {
    case DEFAULT:
        return pool_of(subject.place);
    case FIXED:
        return fixed_pool(subject.place, FIXED_SIZE);
    case NESTED:
        return own_pool(.place = subject.place, .upstream = upstream_of(pool_of(subject.place)));
    default:
        return own_pool(.place = subject.place, .is_unpooled = subject.kind == UNPOOLED);
    }
}

void run_on(void (*body)(gpupool_pool *), gpupool_place place, enum kind kind)
{
    subject = (struct subject){place, kind};
    use_device(0);
    gpupool_pool *pool = open_subject();

    body(pool);
    expect_that(stats_of(pool).live, ==, 0);
    release(pool, NULL);
    if (place != GPUPOOL_HOST || kind != DEFAULT)
        expect_that(stats_of(pool).reserved, ==, kind == FIXED ? FIXED_SIZE : 0);
    if (kind != DEFAULT)
        works(gpupool_destroy(pool));
    ok(cuCtxSynchronize());
}

CUstream stream_if_any(void)
{
    return subject.place == GPUPOOL_HOST ? NULL : new_stream();
}

bool is_over_one_range(void)
{
    const char *backing = getenv("GPUPOOL_BACKING");

    return backing && strcmp(backing, "vmm") == 0 && subject.place >= 0 && subject.kind == DEFAULT;
}

static void *new_pattern(size_t size, uint64_t seed)
{
    size_t count = size / sizeof(uint64_t) + 1;
    uint64_t *words = malloc(count * sizeof(*words));

    expect(words);
    for (size_t i = 0; i < count; i++)
        words[i] = random_next(&seed);
    return words;
}

static void copy(void *to, const void *from, size_t size)
{
    ok(cuMemcpy(address_of(to), address_of(from), size));
    ok(cuStreamSynchronize(NULL));
}

void write_pattern(void *block, size_t size, uint64_t seed)
{
    void *pattern = new_pattern(size, seed);

    copy(block, pattern, size);
    free(pattern);
}

/* Frees `expected`. */
static bool holds(const void *block, size_t size, void *expected)
{
    void *found = malloc(size);

    expect(found && expected);
    copy(found, block, size);
    bool is_same = memcmp(found, expected, size) == 0;
    free(found);
    free(expected);
    return is_same;
}

bool has_pattern(const void *block, size_t size, uint64_t seed)
{
    return holds(block, size, new_pattern(size, seed));
}

bool is_zero(const void *block, size_t size)
{
    return holds(block, size, calloc(1, size));
}

struct trap arm(void *block, size_t size, CUstream stream)
{
    struct trap trap = {address_of(block), size, stall(stream)};

    stamp(trap.block, size, 0xdeadbeef, stream);
    return trap;
}

void expect_no_early_reuse(gpupool_pool *pool, struct trap trap, CUstream stream)
{
    void *block = allocate(pool, trap.size, stream);

    expect_safe_from(trap, address_of(block), trap.size, stream ? stream : new_stream());
    works(gpupool_free(pool, block, stream));
}

void needs_to_hear_of_captures(void)
{
    if (!under_library())
        skip("only the preload hears of a capture on a stream that the call doesn't name");
}
