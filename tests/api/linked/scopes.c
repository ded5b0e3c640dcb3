/* One backing block, cut into fields. */
#include "tests/api/linked/subjects.h"

#define ANY GPUPOOL_ANY_OFFSET

static gpupool_scope_info info_of(gpupool_scope *scope)
{
    gpupool_scope_info info;

    works(gpupool_scope_describe(scope, &info));
    return info;
}

static void *field_of(gpupool_scope *scope, size_t index, size_t size)
{
    void *field;

    works(gpupool_scope_allocate(scope, index, size, &field));
    return field;
}

/* Three fields of SMALL bytes. */
static gpupool_scope *new_scope(gpupool_pool *pool, size_t expected_calls, CUstream stream)
{
    gpupool_field fields[] = {{SMALL, ANY}, {SMALL, ANY}, {SMALL, ANY}};
    gpupool_scope *scope;

    works(gpupool_scope_create(pool, "gradients", fields, 3, expected_calls, stream, &scope));
    return scope;
}

POOL_TEST(ON_ALL, one_copy_covers_all_the_fields)
{
    gpupool_field fields[] = {{1, ANY}, {64, ANY}, {65, ANY}, {10, 1024}, {7, ANY}, {100, 512}};
    const size_t offsets[] = {0, 64, 128, 1024, 1088, 512};
    char name[] = "gradients", *copy = malloc(1095);
    gpupool_scope *scope;

    works(gpupool_scope_create(pool, name, fields, COUNT_OF(fields), 0, NULL, &scope));
    name[0] = '\0';
    gpupool_scope_info info = info_of(scope);
    expect(strcmp(info.name, "gradients") == 0 && info.calls_left == 6 && info.live_fields == 0);
    expect(info.size >= 1095 && info.size <= 1152 && describe(info.backing).pool == pool);

    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char *field = field_of(scope, i, fields[i].size);

        expect(fields[i].offset == offsets[i] && field == (char *)info.backing + offsets[i]);
        expect_that(address_of(field) % GPUPOOL_FIELD_ALIGNMENT, ==, 0);
        write_pattern(field, fields[i].size, i);
    }
    ok(cuMemcpy(address_of(copy), address_of(info.backing), 1095));
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        expect(has_pattern(copy + offsets[i], fields[i].size, i));
        works(gpupool_scope_free(scope, (char *)info.backing + offsets[i], NULL));
    }
    expect(info_of(scope).backing == NULL && stats_of(pool).live == 0);
    works(gpupool_scope_drop(scope, NULL));
    free(copy);
}

TEST(fields_are_aligned_though_the_pools_blocks_are_less_so)
{
    for (size_t size = 1; size < 300; size++) {
        gpupool_scope *scope;

        works(gpupool_scope_create(pool_of(GPUPOOL_HOST), "tiny", &(gpupool_field){size, ANY}, 1, 0,
                                   NULL, &scope));
        void *field = field_of(scope, 0, size);
        expect_that(address_of(field) % GPUPOOL_FIELD_ALIGNMENT, ==, 0);
        expect_that(size, <=, info_of(scope).size);
        memset(field, 1, size);
    }
}

TEST(a_field_is_handed_out_once_at_its_size_and_within_the_expected_calls)
{
    gpupool_scope *scope = new_scope(pool_of(GPUPOOL_HOST), 2, NULL);
    void *field = UNSET;

    fails(gpupool_scope_allocate(scope, 0, SMALL - 1, &field), INVALID_ARGUMENT);
    fails(gpupool_scope_allocate(scope, 0, SMALL + 1, &field), INVALID_ARGUMENT);
    fails(gpupool_scope_allocate(scope, 3, SMALL, &field), INVALID_ARGUMENT);
    fails(gpupool_scope_allocate(scope, 0, SMALL, NULL), INVALID_ARGUMENT);
    expect(field == NULL && info_of(scope).calls_left == 2);

    void *last = field_of(scope, 2, SMALL);
    fails(gpupool_scope_allocate(scope, 2, SMALL, &field), INVALID_ARGUMENT);
    works(gpupool_scope_free(scope, last, NULL));
    fails(gpupool_scope_allocate(scope, 2, SMALL, &field), INVALID_ARGUMENT);
    field_of(scope, 0, SMALL);
    fails(gpupool_scope_allocate(scope, 1, SMALL, &field), INVALID_ARGUMENT);
    expect(info_of(scope).calls_left == 0 && info_of(scope).live_fields == 1);
}

TEST(the_backing_stays_until_all_calls_are_made_and_no_field_is_live)
{
    gpupool_pool *pool = own_pool(.place = GPUPOOL_HOST);
    gpupool_scope *scope = new_scope(pool, 2, NULL);

    works(gpupool_scope_free(scope, field_of(scope, 0, SMALL), NULL));
    expect(info_of(scope).backing && stats_of(pool).live >= 3 * SMALL);
    fails(gpupool_destroy(pool), BUSY);
    void *field = field_of(scope, 1, SMALL);
    expect(info_of(scope).backing);
    works(gpupool_scope_free(scope, field, NULL));
    expect(!info_of(scope).backing && stats_of(pool).live == 0);

    works(gpupool_destroy(pool));
    expect(strcmp(info_of(scope).name, "gradients") == 0);
    fails(gpupool_scope_free(scope, field, NULL), UNKNOWN_BLOCK);
    fails(gpupool_scope_verify(scope, field, NULL), UNKNOWN_BLOCK);
    works(gpupool_scope_drop(scope, NULL));
}

TEST(only_the_start_of_a_field_is_verified_and_only_a_live_one_is_freed)
{
    gpupool_pool *pool = pool_of(GPUPOOL_HOST);
    gpupool_scope *scope = new_scope(pool, 0, NULL), *other = new_scope(pool, 0, NULL);
    char *backing = info_of(scope).backing, *field = field_of(scope, 1, SMALL);

    for (size_t i = 0, index; i < 3; i++) {
        works(gpupool_scope_verify(scope, backing + i * SMALL, &index));
        expect_that(index, ==, i);
    }
    works(gpupool_scope_verify(scope, field, NULL));
    const void *strangers[] = {NULL, field + 64, backing + 3 * SMALL, info_of(other).backing};
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        fails(gpupool_scope_verify(scope, strangers[i], NULL), UNKNOWN_BLOCK);

    fails(gpupool_scope_free(scope, field + 64, NULL), UNKNOWN_BLOCK);
    fails(gpupool_scope_free(scope, backing, NULL), UNKNOWN_BLOCK);
    fails(gpupool_scope_free(other, field, NULL), UNKNOWN_BLOCK);
    fails(gpupool_free(pool, field, NULL), UNKNOWN_BLOCK);
    works(gpupool_scope_free(scope, field, NULL));
    fails(gpupool_scope_free(scope, field, NULL), UNKNOWN_BLOCK);
}

/* The first field has the backing's address, so this mistake is an easy one. */
TEST(a_field_that_is_freed_as_a_block_does_not_take_the_backing_with_it)
{
    gpupool_pool *pool = own_pool(.place = GPUPOOL_HOST);
    gpupool_scope *scope = new_scope(pool, 0, NULL);
    void *field = field_of(scope, 0, SMALL);

    fails(gpupool_free(pool, field, NULL), UNKNOWN_BLOCK);
    fails(gpupool_retain(pool, field), UNKNOWN_BLOCK);
    fails(gpupool_reallocate(pool, &field, 1, NULL), UNKNOWN_BLOCK);
    expect_that(stats_of(pool).live, >=, 3 * SMALL);
    works(gpupool_scope_drop(scope, NULL));
    works(gpupool_destroy(pool));
}

TEST(a_bad_layout_makes_no_scope, QUIET)
{
    gpupool_field layouts[][2] = {
        {{64, ANY}, {0, ANY}},
        {{64, ANY}, {64, 100}},
        {{65, ANY}, {64, 64}},
        {{64, 128}, {200, 0}},
        {{64, 64}, {64, 64}},
        {{SIZE_MAX, ANY}, {64, ANY}},
        {{64, ANY}, {128, SIZE_MAX - 63}},
    };
    gpupool_field good[] = {{MIB, ANY}, {1, ANY}};
    gpupool_pool *pool = fixed_pool(GPUPOOL_HOST, MIB);
    gpupool_scope *scope = UNSET;

    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        gpupool_field before[] = {layouts[i][0], layouts[i][1]};

        fails(gpupool_scope_create(pool, "bad", layouts[i], 2, 0, NULL, &scope), INVALID_ARGUMENT);
        expect(!scope && memcmp(before, layouts[i], sizeof(before)) == 0);
    }
    fails(gpupool_scope_create(pool, NULL, good, 1, 0, NULL, &scope), INVALID_ARGUMENT);
    fails(gpupool_scope_create(pool, "bad", NULL, 1, 0, NULL, &scope), INVALID_ARGUMENT);
    fails(gpupool_scope_create(pool, "bad", good, 0, 0, NULL, &scope), INVALID_ARGUMENT);
    fails(gpupool_scope_create(pool, "bad", good, 1, 2, NULL, &scope), INVALID_ARGUMENT);
    fails(gpupool_scope_create(pool, "bad", good, 1, 0, NULL, NULL), INVALID_ARGUMENT);
    fails(gpupool_scope_create(pool, "large", good, 2, 0, NULL, &scope), OUT_OF_MEMORY);
    expect(good[0].offset == ANY && good[1].offset == ANY);
    works(gpupool_destroy(pool));
}

POOL_TEST(ON_POOLED_DEVICE, the_backing_waits_for_each_fields_stream)
{
    CUstream slow = new_stream(), fast = new_stream();
    gpupool_scope *scope = new_scope(pool, 2, NULL);
    void *first = field_of(scope, 0, SMALL), *second = field_of(scope, 1, SMALL);
    struct trap trap = arm(first, SMALL, slow);

    works(gpupool_scope_free(scope, first, slow));
    works(gpupool_scope_free(scope, second, fast));
    expect(info_of(scope).backing == NULL && let_run(fast));
    expect_no_early_reuse(pool, trap, fast);
    works(gpupool_scope_drop(scope, fast));
}

POOL_TEST(ON_POOLED_DEVICE, a_drop_frees_the_backing_on_its_stream_with_the_live_fields)
{
    CUstream stream = new_stream();
    gpupool_scope *scope = new_scope(pool, 0, stream);
    struct trap trap = arm(field_of(scope, 0, SMALL), SMALL, stream);

    expect(describe(info_of(scope).backing).stream == stream);
    works(gpupool_scope_drop(scope, stream));
    expect_that(stats_of(pool).live, ==, 0);
    expect_no_early_reuse(pool, trap, new_stream());
}
