/* The interface's calls in short forms, which fail the test if they fail. None needs a driver. */
#ifndef TESTS_API_CALLS_H
#define TESTS_API_CALLS_H

#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "include/gpupool.h"
#include "tests/preload/harness.h"

#define ALIGNMENT ((size_t)512)

/* For a test that runs out of memory on purpose. */
#define QUIET "GPUPOOL_LOG=quiet"

/* A failure must also leave a sentence of its own in gpupool_error(). */
#define fails(call, status) \
    (forget_error(), expect_status(__FILE__, __LINE__, #call, call, GPUPOOL_##status))
#define works(call) expect_status(__FILE__, __LINE__, #call, call, GPUPOOL_OK)

void forget_error(void);
void expect_status(const char *file, int line, const char *call, gpupool_status status,
                   gpupool_status expected);

/* What an output holds before a call that must set it to NULL. */
#define UNSET ((void *)8)

#define own_pool(...) create_pool(&(gpupool_config){__VA_ARGS__})
#define fixed_pool(where, size) own_pool(.place = (where), .initial = (size), .limit = (size))

gpupool_pool *create_pool(const gpupool_config *config);
gpupool_pool *pool_of(gpupool_place place);
gpupool_stats stats_of(gpupool_pool *pool);
size_t release(gpupool_pool *pool, gpupool_stream stream);

void *allocate(gpupool_pool *pool, size_t size, gpupool_stream stream);
gpupool_block_info describe(const void *address);

#endif
