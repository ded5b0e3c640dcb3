/* Runs one test on many kinds of pool, and reaches the memory of any place. */
#ifndef TESTS_API_SUBJECTS_H
#define TESTS_API_SUBJECTS_H

#include "tests/api/calls.h"
#include "tests/preload/device/linked/support.h"

#define FIXED_SIZE (4 * LARGE)
#define TOO_MUCH ((size_t)1 << 50) /* for any machine, yet far from wrapping */

enum kind {
    DEFAULT,
    GROWING,
    FIXED,
    UNPOOLED,
    NESTED, /* over the caller's upstream, which draws on the place's default pool */
};

/* The pool under test. */
extern struct subject {
    gpupool_place place;
    enum kind kind;
} subject;

/* Runs `body` with device 0 current. Afterwards no block may be live, and all must go back. */
void run_on(void (*body)(gpupool_pool *), gpupool_place place, enum kind kind);

/* An upstream that draws on another pool. */
gpupool_upstream upstream_of(gpupool_pool *pool);

#define ON(name, suffix, place, kind, settings) \
    TEST(name##_in_##suffix, settings)          \
    {                                           \
        run_on(name, place, kind);              \
    }

#define ON_DEFAULT_DEVICE(name, settings)                   \
    ON(name, the_default_device_pool, 0, DEFAULT, settings) \
    ON(name, an_arena, 0, DEFAULT, "GPUPOOL_REALLOCATE=300M " settings)

#define ON_POOLED_DEVICE(name, settings)                  \
    ON_DEFAULT_DEVICE(name, settings)                     \
    ON(name, a_growing_device_pool, 0, GROWING, settings) \
    ON(name, a_fixed_device_pool, 0, FIXED, settings)     \
    ON(name, a_nested_device_pool, 0, NESTED, settings)   \
    ON(name, the_default_managed_pool, GPUPOOL_MANAGED, DEFAULT, settings)

#define ON_DEVICE(name, settings)    \
    ON_POOLED_DEVICE(name, settings) \
    ON(name, an_unpooled_device_pool, 0, UNPOOLED, settings)

#define ON_POOLED_PINNED(name, settings)                                 \
    ON(name, the_default_pinned_pool, GPUPOOL_PINNED, DEFAULT, settings) \
    ON(name, a_growing_pinned_pool, GPUPOOL_PINNED, GROWING, settings)

#define ON_PINNED(name, settings)    \
    ON_POOLED_PINNED(name, settings) \
    ON(name, an_unpooled_pinned_pool, GPUPOOL_PINNED, UNPOOLED, settings)

#define ON_ALL(name, settings)                                              \
    ON_DEVICE(name, settings)                                               \
    ON_PINNED(name, settings)                                               \
    ON(name, a_growing_managed_pool, GPUPOOL_MANAGED, GROWING, settings)    \
    ON(name, an_unpooled_managed_pool, GPUPOOL_MANAGED, UNPOOLED, settings) \
    ON(name, the_default_host_pool, GPUPOOL_HOST, DEFAULT, settings)        \
    ON(name, a_growing_host_pool, GPUPOOL_HOST, GROWING, settings)          \
    ON(name, an_unpooled_host_pool, GPUPOOL_HOST, UNPOOLED, settings)

/* POOL_TEST(ON_DEVICE, name, "settings") { body, which is given `pool` } */
#define POOL_TEST(on, name, ...)          \
    static void name(gpupool_pool *pool); \
    on(name, "" __VA_ARGS__) static void name(gpupool_pool *pool)

/* A new stream, or NULL if the subject's place takes none. */
CUstream stream_if_any(void);

bool is_over_one_range(void); /* GPUPOOL_BACKING=vmm, and the subject is the pool that it shapes */

static inline CUdeviceptr address_of(const void *block)
{
    return (CUdeviceptr)block;
}

/* These copy from and to the host, and wait for the legacy stream only. Each seed gives bytes that
 * differ from place to place, and a shorter run is the start of a longer. */
void write_pattern(void *block, size_t size, uint64_t seed);
bool has_pattern(const void *block, size_t size, uint64_t seed);
bool is_zero(const void *block, size_t size);

/* Stalls `stream`, and queues a write to the block behind that. The caller frees the block. */
struct trap arm(void *block, size_t size, CUstream stream);

/* Allocates a block like the trap's on `stream`, which may be NULL, and springs the trap. */
void expect_no_early_reuse(gpupool_pool *pool, struct trap trap, CUstream stream);

void needs_to_hear_of_captures(void); /* skips the run alone */

#endif
