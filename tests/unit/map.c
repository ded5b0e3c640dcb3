/* The hash table, against an array. */
#include "base/map.h"
#include "tests/unit/unit.h"

#define KEYS 3000

static char values[KEYS];

static uintptr_t key_of(size_t index)
{
    return (index + 1) << 21;
}

static bool is_odd(void *value, void *context)
{
    (void)context;
    return ((char *)value - values) % 2;
}

UNIT_LOOP_TEST(a_map_agrees_with_an_array, 4)
{
    struct map map = {0};
    bool is_present[KEYS] = {0};
    uint64_t random = (uint64_t)_i;

    for (int step = 0; step < 100000; step++) {
        size_t i = random_below(&random, KEYS);

        require(map_get(&map, key_of(i)) == (is_present[i] ? &values[i] : NULL));
        if (is_present[i])
            require(map_remove(&map, key_of(i)) == &values[i]);
        else
            require(map_put(&map, key_of(i), &values[i]));
        is_present[i] = !is_present[i];
    }

    map_drop_if(&map, is_odd, NULL);
    for (size_t i = 0; i < KEYS; i++)
        require(map_get(&map, key_of(i)) == (is_present[i] && i % 2 == 0 ? &values[i] : NULL));
    ck_assert_ptr_null(map_remove(&map, 0));
    map_clear(&map);
}
