/* The tags of addresses, against an array. */
#include "tests/unit/unit.h"
#include "trace/tags.h"

#define BLOCKS 20000

/* Over many regions, with every other address off the mirror's grain. */
static uintptr_t address_of(size_t index)
{
    return TAGS_REGION - 64 + index / 16 * 65536 + index % 16 * 8;
}

UNIT_LOOP_TEST(tags_agree_with_an_array_in_the_mirror_and_out_of_it, 3)
{
    static uint32_t expected[BLOCKS];
    struct tags tags = {0};
    uint64_t random = (uint64_t)_i;

    for (uint32_t step = 1; step < 200000; step++) {
        size_t i = random_below(&random, BLOCKS);
        size_t size = random_below(&random, (size_t)2 * TAGS_LARGEST_MIRRORED);

        require(tags_take(&tags, address_of(i)) == expected[i]);
        expected[i] = random_below(&random, 2) ? step : NO_TAG;
        require(expected[i] == NO_TAG || tags_put(&tags, address_of(i), size, step));
    }
    ck_assert(tags.regions.count > 1 && tags.others.count > 0);

    tags_clear(&tags);
    for (size_t i = 0; i < BLOCKS; i++) {
        require(tags_take(&tags, address_of(i)) == NO_TAG);
        expected[i] = NO_TAG;
    }
}
