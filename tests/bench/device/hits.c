/* What an allocation or a free costs through the preloaded entry points, with the recorder on,
 * beside the same calls made straight to the driver.
 *
 * Usage: hits [RMM_LOG PASSES]. With no log, it runs pairs of one size. */
#include <cuda.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "tests/sim/gpusim.h"

#define PAIRS ((size_t)10000)
#define ROUNDS 25
#define MOST_STEPS (1 << 20)

struct allocator {
    __typeof__(cuMemAlloc) *allocate;
    __typeof__(cuMemFree) *free;
    __typeof__(cuMemAllocAsync) *allocate_async;
    __typeof__(cuMemFreeAsync) *free_async;
};

/* Allocates `size` bytes into its own `block`, or if that is 0 frees the block of step `target`. */
static struct step {
    size_t size, target;
    CUdeviceptr block;
} steps[MOST_STEPS];

static size_t step_count;

static void check(int failure, const char *what)
{
    if (failure) {
        fprintf(stderr, "hits: %s failed\n", what);
        exit(EXIT_FAILURE);
    }
}

static void add_free(size_t target)
{
    steps[target].block = 0;
    steps[step_count++] = (struct step){.target = target};
}

static void make_pairs(size_t size)
{
    for (step_count = 0; step_count < 2 * PAIRS;) {
        steps[step_count++] = (struct step){.size = size};
        add_free(step_count - 1);
    }
}

/* What the log leaves live is freed at the end, so that it can be repeated. */
static void read_log(const char *path)
{
    FILE *log = fopen(path, "r");
    char line[256];

    check(!log, path);
    while (fgets(line, sizeof(line), log) && step_count < MOST_STEPS / 2) {
        char *allocation = strstr(line, ",allocate,"),
             *action = allocation ?: strstr(line, ",free,");
        char *rest;

        if (!action)
            continue;
        CUdeviceptr address = strtoull(strchr(action + 1, ',') + 1, &rest, 16);
        size_t target = step_count;
        if (allocation)
            steps[step_count++] =
                (struct step){size_max(strtoull(rest + 1, NULL, 10), 1), 0, address};
        while (!allocation && target-- > 0)
            if (steps[target].block == address) {
                add_free(target);
                break;
            }
    }
    fclose(log);
    for (size_t i = step_count; i-- > 0;)
        if (steps[i].block)
            add_free(i);
}

/* Nanoseconds for each step. `stream` is NULL for the synchronous calls. */
static double run(const struct allocator *allocator, CUstream stream, size_t passes)
{
    uint64_t start = clock_ns();
    unsigned failures = 0;

    for (size_t pass = 0; pass < passes; pass++)
        for (struct step *step = steps; step < steps + step_count; step++)
            if (step->size)
                failures |= stream ? allocator->allocate_async(&step->block, step->size, stream)
                                   : allocator->allocate(&step->block, step->size);
            else
                failures |= stream ? allocator->free_async(steps[step->target].block, stream)
                                   : allocator->free(steps[step->target].block);
    double elapsed = (double)(clock_ns() - start);
    check(failures || cuCtxSynchronize(), "a call");
    return elapsed / (double)(passes * step_count);
}

static uint64_t driver_allocations(void)
{
    return gpusim_calls("cuMemAlloc") + gpusim_calls("cuMemAllocAsync");
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, ROUNDS, sizeof(*values), by_value);
    return values[ROUNDS / 2];
}

static void compare(const char *title, const struct allocator *pool, const struct allocator *driver,
                    CUstream stream, size_t passes)
{
    double pooled[ROUNDS], alone[ROUNDS];
    uint64_t calls = 0;

    for (int round = 0; round < ROUNDS; round++) {
        uint64_t before = driver_allocations();

        pooled[round] = run(pool, stream, size_max(passes / ROUNDS, 1));
        calls += driver_allocations() - before;
        alone[round] = run(driver, stream, 1);
    }
    printf("%-36s %8.1f %10.1f %7.3f %12" PRIu64 "\n", title, median(pooled), median(alone),
           median(pooled) / median(alone), calls);
}

static struct allocator drivers_own(void)
{
    void *(*real_dlsym)(void *, const char *) =
        dlvsym(dlopen("libdl.so.2", RTLD_LAZY), "dlsym", ARCH_DLSYM_VERSION);
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);

    return (struct allocator){
        real_dlsym(driver, "cuMemAlloc_v2"), real_dlsym(driver, "cuMemFree_v2"),
        real_dlsym(driver, "cuMemAllocAsync"), real_dlsym(driver, "cuMemFreeAsync")};
}

int main(int argc, char **argv)
{
    const struct allocator pool = {cuMemAlloc, cuMemFree, cuMemAllocAsync, cuMemFreeAsync};
    const struct allocator driver = drivers_own();
    size_t passes = argc == 3 ? strtoul(argv[2], NULL, 10) : 100;
    CUcontext context;
    CUstream stream = NULL;

    check(pool.allocate == driver.allocate, "preloading");
    check(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
              cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
          "starting the driver");
    if (argc == 3) {
        read_log(argv[1]);
        printf("\n%s, %zu times over\n", basename(argv[1]), passes);
    } else {
        make_pairs(MIB);
        printf("%zu pairs of 1 MiB, %zu times over\n", PAIRS, passes);
    }
    printf("%-36s %8s %10s %7s %12s\n", "ns a call, median", "gpupool", "simulator", "ratio",
           "driver allocs");
    compare("cuMemAllocAsync and cuMemFreeAsync", &pool, &driver, stream, passes);
    compare("cuMemAlloc and cuMemFree", &pool, &driver, NULL, passes);
    return EXIT_SUCCESS;
}
