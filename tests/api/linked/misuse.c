/* Misuse gets a status and a sentence, and changes nothing. */
#include "tests/api/linked/subjects.h"

static void expect_not_a_pool(void *handle, void *live)
{
    void *blocks[] = {UNSET, UNSET, live};
    gpupool_scope *scope = UNSET;
    gpupool_stats stats;

    fails(gpupool_allocate(handle, 1, NULL, &blocks[0]), INVALID_ARGUMENT);
    fails(gpupool_allocate_zeroed(handle, 1, 1, NULL, &blocks[1]), INVALID_ARGUMENT);
    fails(gpupool_reallocate(handle, &blocks[2], 1, NULL), INVALID_ARGUMENT);
    fails(gpupool_retain(handle, live), INVALID_ARGUMENT);
    fails(gpupool_record_use(handle, live, CU_STREAM_LEGACY), INVALID_ARGUMENT);
    fails(gpupool_free(handle, live, NULL), INVALID_ARGUMENT);
    fails(gpupool_release(handle, NULL, NULL), INVALID_ARGUMENT);
    fails(gpupool_get_stats(handle, &stats), INVALID_ARGUMENT);
    fails(gpupool_scope_create(handle, "a", &(gpupool_field){1, 0}, 1, 0, NULL, &scope),
          INVALID_ARGUMENT);
    fails(gpupool_destroy(handle), INVALID_ARGUMENT);
    expect(!blocks[0] && !blocks[1] && blocks[2] == live && !scope);
}

static void expect_not_a_scope(void *handle, void *live)
{
    void *field = UNSET;
    gpupool_scope_info info;

    fails(gpupool_scope_allocate(handle, 0, 1, &field), INVALID_ARGUMENT);
    fails(gpupool_scope_free(handle, live, NULL), INVALID_ARGUMENT);
    fails(gpupool_scope_verify(handle, live, NULL), INVALID_ARGUMENT);
    fails(gpupool_scope_describe(handle, &info), INVALID_ARGUMENT);
    fails(gpupool_scope_drop(handle, NULL), INVALID_ARGUMENT);
    expect(field == NULL);
}

static void expect_not_streams(void *handle)
{
    CUstream stream = UNSET;

    fails(gpupool_streams_get(handle, 0, &stream), INVALID_ARGUMENT);
    fails(gpupool_streams_destroy(handle), INVALID_ARGUMENT);
    expect(stream == NULL);
}

struct handles {
    gpupool_pool *pool;
    gpupool_scope *scope;
    gpupool_streams *streams;
};

static struct handles open_handles(void)
{
    struct handles handles = {.pool = own_pool(.place = 0)};

    works(gpupool_scope_create(handles.pool, "a", &(gpupool_field){1, 0}, 1, 0, NULL,
                               &handles.scope));
    works(gpupool_streams_create(0, 1, &handles.streams));
    return handles;
}

static void close_handles(struct handles handles)
{
    works(gpupool_streams_destroy(handles.streams));
    works(gpupool_scope_drop(handles.scope, NULL));
    works(gpupool_destroy(handles.pool));
}

TEST(a_handle_that_is_null_stale_made_up_or_of_another_kind_is_refused)
{
    struct handles stale = open_handles();

    close_handles(stale);
    struct handles live = open_handles();
    void *block = allocate(live.pool, 1, NULL);
    void *handles[] = {NULL,      UNSET,      (void *)UINTPTR_MAX, &stale,
                       block,     stale.pool, stale.scope,         stale.streams,
                       live.pool, live.scope, live.streams};

    for (size_t i = 0; i < COUNT_OF(handles); i++) {
        if (handles[i] != live.pool)
            expect_not_a_pool(handles[i], block);
        if (handles[i] != live.scope)
            expect_not_a_scope(handles[i], block);
        if (handles[i] != live.streams)
            expect_not_streams(handles[i]);
    }
    works(gpupool_free(live.pool, block, NULL));
    close_handles(live);
}

TEST(a_missing_argument_is_refused)
{
    struct handles live = open_handles();
    gpupool_pool *pool = UNSET;
    void *block = allocate(live.pool, 1, NULL);

    fails(gpupool_default_pool(0, NULL), INVALID_ARGUMENT);
    fails(gpupool_create(NULL, &pool), INVALID_ARGUMENT);
    fails(gpupool_create(&(gpupool_config){0}, NULL), INVALID_ARGUMENT);
    fails(gpupool_get_stats(live.pool, NULL), INVALID_ARGUMENT);
    fails(gpupool_allocate(live.pool, 1, NULL, NULL), INVALID_ARGUMENT);
    fails(gpupool_allocate_zeroed(live.pool, 1, 1, NULL, NULL), INVALID_ARGUMENT);
    fails(gpupool_reallocate(live.pool, NULL, 1, NULL), INVALID_ARGUMENT);
    fails(gpupool_record_use(live.pool, block, NULL), INVALID_ARGUMENT);
    fails(gpupool_describe(block, NULL), INVALID_ARGUMENT);
    fails(gpupool_scope_describe(live.scope, NULL), INVALID_ARGUMENT);
    fails(gpupool_streams_create(0, 1, NULL), INVALID_ARGUMENT);
    fails(gpupool_streams_get(live.streams, 0, NULL), INVALID_ARGUMENT);
    fails(gpupool_save(NULL), INVALID_ARGUMENT);
    fails(gpupool_save(""), INVALID_ARGUMENT);
    expect_that(gpupool_mark(NULL), ==, GPUPOOL_INVALID_ARGUMENT);
    expect(pool == NULL);
    works(gpupool_free(live.pool, block, NULL));
    close_handles(live);
}

TEST(a_place_that_is_not_there_is_refused)
{
    const int devices[] = {15, 99, INT32_MAX}, others[] = {GPUPOOL_MANAGED - 1, INT32_MIN};
    gpupool_pool *pool = UNSET;
    gpupool_streams *streams = UNSET;

    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        fails(gpupool_default_pool(devices[i], &pool), NO_DEVICE);
        fails(gpupool_create(&(gpupool_config){.place = devices[i]}, &pool), NO_DEVICE);
        fails(gpupool_streams_create(devices[i], 1, &streams), NO_DEVICE);
    }
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        fails(gpupool_default_pool(others[i], &pool), INVALID_ARGUMENT);
        fails(gpupool_create(&(gpupool_config){.place = others[i]}, &pool), INVALID_ARGUMENT);
    }
    fails(gpupool_streams_create(GPUPOOL_HOST, 1, &streams), NO_DEVICE);
    fails(gpupool_streams_create(0, 0, &streams), INVALID_ARGUMENT);
    expect(gpupool_streams_create(0, SIZE_MAX / 4 + 2, &streams) != GPUPOOL_OK);
    expect(!pool && !streams);
}

TEST(a_configuration_that_contradicts_itself_is_refused)
{
    gpupool_upstream whole = upstream_of(NULL);
    const gpupool_config configs[] = {
        {.initial = 2 * MIB, .limit = MIB},
        {.is_unpooled = true, .initial = MIB},
        {.upstream.allocate = whole.allocate},
        {.upstream.free = whole.free},
        {.unused[3] = 1},
    };

    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        gpupool_pool *pool = UNSET;

        fails(gpupool_create(&configs[i], &pool), INVALID_ARGUMENT);
        expect(pool == NULL);
    }
    fails(gpupool_destroy(pool_of(0)), INVALID_ARGUMENT);
    fails(gpupool_destroy(pool_of(GPUPOOL_HOST)), INVALID_ARGUMENT);
}

POOL_TEST(ON_ALL, what_is_not_a_live_block_of_the_pool_is_refused)
{
    gpupool_pool *other = own_pool(.place = subject.place);
    CUstream stream = stream_if_any();
    char *block = allocate(pool, SMALL, NULL), *foreign = allocate(other, SMALL, NULL);
    void *freed = allocate(pool, SMALL, stream), *heaps = malloc(SMALL);
    void *strangers[] = {freed, block + 1, block + ALIGNMENT, foreign, heaps, &stream, UNSET};

    write_pattern(block, SMALL, 1);
    works(gpupool_free(pool, freed, stream));
    for (size_t i = 0; i < COUNT_OF(strangers); i++) {
        void *stranger = strangers[i];

        fails(gpupool_free(pool, stranger, NULL), UNKNOWN_BLOCK);
        fails(gpupool_free(pool, stranger, stream), UNKNOWN_BLOCK);
        fails(gpupool_retain(pool, stranger), UNKNOWN_BLOCK);
        fails(gpupool_reallocate(pool, &stranger, 1, stream), UNKNOWN_BLOCK);
        fails(gpupool_reallocate(pool, &stranger, 0, stream), UNKNOWN_BLOCK);
        if (stream)
            fails(gpupool_record_use(pool, stranger, stream), UNKNOWN_BLOCK);
        expect(stranger == strangers[i]);
    }
    fails(gpupool_retain(pool, NULL), UNKNOWN_BLOCK);
    fails(gpupool_describe(NULL, &(gpupool_block_info){0}), UNKNOWN_BLOCK);
    fails(gpupool_describe(heaps, &(gpupool_block_info){0}), UNKNOWN_BLOCK);
    expect(has_pattern(block, SMALL, 1));
    works(gpupool_free(pool, block, NULL));
    works(gpupool_free(other, foreign, NULL));
    works(gpupool_destroy(other));
    free(heaps);
}

POOL_TEST(ON_ALL, a_size_that_would_wrap_is_out_of_memory, QUIET)
{
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX - 2 * MIB, SIZE_MAX / 2 + 1};
    CUstream stream = stream_if_any();

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *plain = UNSET, *zeroed = UNSET;

        fails(gpupool_allocate(pool, sizes[i], NULL, &plain), OUT_OF_MEMORY);
        fails(gpupool_allocate(pool, sizes[i], stream, &plain), OUT_OF_MEMORY);
        fails(gpupool_allocate_zeroed(pool, sizes[i], 2, stream, &zeroed), OUT_OF_MEMORY);
        fails(gpupool_allocate_zeroed(pool, sizes[i], sizes[i], NULL, &zeroed), OUT_OF_MEMORY);
        expect(!plain && !zeroed);
    }
}

TEST(the_host_takes_no_stream)
{
    gpupool_pool *pools[] = {pool_of(GPUPOOL_HOST), own_pool(.place = GPUPOOL_HOST)};

    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        void *block = allocate(pools[i], 1, NULL), *other;

        fails(gpupool_allocate(pools[i], 1, CU_STREAM_LEGACY, &other), INVALID_ARGUMENT);
        fails(gpupool_reallocate(pools[i], &block, 2, CU_STREAM_LEGACY), INVALID_ARGUMENT);
        fails(gpupool_record_use(pools[i], block, CU_STREAM_LEGACY), INVALID_ARGUMENT);
        fails(gpupool_free(pools[i], block, CU_STREAM_LEGACY), INVALID_ARGUMENT);
        fails(gpupool_release(pools[i], CU_STREAM_LEGACY, NULL), INVALID_ARGUMENT);
        works(gpupool_free(pools[i], block, NULL));
    }
}

static void fail_differently(void *unused)
{
    (void)unused;
    expect(gpupool_error() != NULL);
    fails(gpupool_destroy(NULL), INVALID_ARGUMENT);
}

TEST(each_thread_has_its_own_error)
{
    gpupool_pool *pool;

    use_device(0);
    fails(gpupool_default_pool(99, &pool), NO_DEVICE);
    const char *error = gpupool_error();
    on_new_thread(fail_differently, NULL);
    expect(strstr(error, "99"));
}
