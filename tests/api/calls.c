#include "tests/api/calls.h"

#include <stdio.h>

static _Thread_local char stale_error[256];

void prove_library_was_used(void)
{
    expect(gpupool_is_preloaded());
    expect(is_in_library(gpupool_version()));
}

/* No test but that of the marks fails in this way. */
void forget_error(void)
{
    expect(gpupool_mark(NULL) != GPUPOOL_OK);
    snprintf(stale_error, sizeof(stale_error), "%s", gpupool_error());
}

void expect_status(const char *file, int line, const char *call, gpupool_status status,
                   gpupool_status expected)
{
    const char *error = status == GPUPOOL_OK ? "" : gpupool_error();

    if (status != expected)
        fail_at(file, line, "status %d from %s, but got %d: %s", expected, call, status, error);
    if (status != GPUPOOL_OK && (!strchr(error, ' ') || strcmp(error, stale_error) == 0))
        fail_at(file, line, "%s to explain itself, but got \"%s\"", call, error);
}

gpupool_pool *create_pool(const gpupool_config *config)
{
    gpupool_pool *pool;

    works(gpupool_create(config, &pool));
    return pool;
}

gpupool_pool *pool_of(gpupool_place place)
{
    gpupool_pool *pool;

    works(gpupool_default_pool(place, &pool));
    return pool;
}

gpupool_stats stats_of(gpupool_pool *pool)
{
    gpupool_stats stats;

    works(gpupool_get_stats(pool, &stats));
    return stats;
}

size_t release(gpupool_pool *pool, gpupool_stream stream)
{
    size_t released = SIZE_MAX;

    works(gpupool_release(pool, stream, &released));
    return released;
}

void *allocate(gpupool_pool *pool, size_t size, gpupool_stream stream)
{
    void *block;

    works(gpupool_allocate(pool, size, stream, &block));
    expect(block);
    return block;
}

gpupool_block_info describe(const void *address)
{
    gpupool_block_info info;

    works(gpupool_describe(address, &info));
    return info;
}
