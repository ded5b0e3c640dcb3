/* Times malloc and free under whatever stack its caller has built. */
#include <stdlib.h>

#include "base/clock.h"

#define BATCHES 30
#define PAIRS 500

/* Returns the nanoseconds that a pair took in the quickest batch. */
int time_pairs(void);

int time_pairs(void)
{
    uint64_t best = UINT64_MAX;

    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t start = clock_ns();

        for (int pair = 0; pair < PAIRS; pair++) {
            void *volatile block = malloc(64);
            free(block);
        }

        uint64_t elapsed = clock_ns() - start;
        best = elapsed < best ? elapsed : best;
    }
    return (int)(best / PAIRS);
}
