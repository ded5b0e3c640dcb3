#include "tests/sim/support.h"

#include <stdio.h>
#include <stdlib.h>

void prove_library_was_used(void)
{
    fail_at(__FILE__, __LINE__, "--alone: these are tests of the simulator, not of the library");
}

uint32_t peek(CUdeviceptr address)
{
    return *(volatile uint32_t *)address;
}

int with_seed(uint64_t seed, int (*body)(uint64_t), uint64_t argument)
{
    char text[32];

    snprintf(text, sizeof text, "%llu", (unsigned long long)seed);
    setenv("GPUSIM_SEED", text, 1);
    return outcome_of(spawn(body, argument));
}
