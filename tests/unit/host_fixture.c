#include "tests/unit/host_fixture.h"

#include "pool/host/slabs.h"

struct cache no_cache;

const struct sizing_options heap_settings[HEAP_SETTINGS] = {
    {.keep = KEEP_AUTO}, {.keep = KEEP_ALL}, {.keep = MIB}, {.reallocate = MIB}};

void configure(struct sizing_options options, struct pages_hooks hooks)
{
    if (!options.limit.bytes)
        options.limit.bytes = LIMIT_NONE;
    pages_configure(&options, hooks);
}

void require_empty(void)
{
    require_no_fault(heap_check());
    heap_trim(&no_cache, 0);
    require_no_fault(heap_check());

    struct pages_usage usage = pages_usage();
    ck_assert_uint_eq(usage.used + usage.idle + usage.mapped + slabs_free_bytes(), 0);
}

void stamp(const struct held *held)
{
    for (size_t i = 0; i < held->size; i += 1 + i / 4 % ARCH_PAGE)
        held->block[i] = held->byte;
}

void require_stamp(const char *block, size_t size, char byte)
{
    for (size_t i = 0; i < size; i += 1 + i / 4 % ARCH_PAGE)
        require(block[i] == byte);
}

void take_random_step(struct cache *cache, struct held *held, size_t size, uint64_t *random)
{
    require_stamp(held->block, held->size, held->byte);
    if (!held->block) {
        size_t alignment = (size_t)1 << random_below(random, random_below(random, 8) ? 7 : 23);
        bool is_zeroed = random_below(random, 2);

        held->block = heap_allocate(cache, size, alignment, is_zeroed);
        require(held->block && (uintptr_t)held->block % size_max(alignment, HEAP_ALIGNMENT) == 0);
        require_stamp(held->block, is_zeroed ? size : 0, 0);
    } else if (random_below(random, 2)) {
        held->block = heap_reallocate(cache, held->block, size);
        require(held->block);
        require_stamp(held->block, size_min(size, held->size), held->byte);
    } else {
        heap_free(cache, held->block);
        *held = (struct held){0};
        return;
    }
    require(heap_owns(held->block) && heap_size(held->block) >= size);
    held->size = size;
    held->byte = (char)(random_next(random) | 1);
    stamp(held);
}
