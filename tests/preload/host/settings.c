/* The sizes of chunks, and whom the limit spares. */
#include <dlfcn.h>
#include <sys/sysinfo.h>

#include "tests/preload/host/support.h"

static size_t mapped_bytes(void)
{
    return KIB * status_number("VmData:");
}

/* Expects a block of `size` to map about `growth` bytes. */
static void *expect_growth(size_t size, size_t growth)
{
    size_t before = mapped_bytes();
    void *block = malloc(size);

    expect(block);
    expect_that(mapped_bytes(), >=, before + growth);
    expect_that(mapped_bytes(), <, before + growth + 6 * MIB);
    return block;
}

TEST(initial_and_reallocate_are_the_steps, .library_only = true,
     .environment = "GPUPOOL_HOST_INITIAL=100 GPUPOOL_HOST_REALLOCATE=40M")
{
    expect_growth(MIB, 100 * MIB);
    expect_growth(90 * MIB, 0);
    expect_growth(20 * MIB, 40 * MIB);

    size_t before = mapped_bytes();
    free(expect_growth(100 * MIB, 100 * MIB));
    expect_that(mapped_bytes(), <, before + 6 * MIB);
}

TEST(a_fraction_is_of_what_the_limit_leaves, .library_only = true,
     .environment = "GPUPOOL_HOST_FRACTION=0.25 GPUPOOL_HOST_LIMIT=256M")
{
    expect_growth(MIB, 64 * MIB);
}

TEST(a_fraction_is_no_cap, .library_only = true, .environment = "GPUPOOL_HOST_FRACTION=0.001%")
{
    expect(malloc(512 * MIB));
}

TEST(a_limit_may_be_a_share_of_memory, .library_only = true, .environment = "GPUPOOL_HOST_LIMIT=2%",
     .says = "GPUPOOL_HOST_LIMIT is", .lines = 1)
{
    struct sysinfo machine;

    expect_that(sysinfo(&machine), ==, 0);
    expect(malloc(8 * MIB));
    expect(!malloc(machine.totalram * machine.mem_unit / 49));
}

TEST(a_mapping_of_its_own_counts_in_whole_huge_pages, .library_only = true,
     .environment = "GPUPOOL_HOST_LIMIT=32M GPUPOOL_HOST_REALLOCATE=2M", .says = "refusing")
{
    void *block = malloc(28 * MIB);

    expect(block && !realloc(opaque(block), 30 * MIB + 1) && !malloc(2 * MIB + 1));
}

static int granted_to(const char *library, size_t size)
{
    int (*allocates)(size_t) = dlsym(dlopen(library, RTLD_NOW), "driver_allocates");

    expect(allocates);
    return allocates(size);
}

TEST(the_limit_spares_the_driver_in_silence, .library_only = true,
     .environment = "GPUPOOL_HOST_LIMIT=16M")
{
    expect_that(granted_to("libcuda.so.0", 32 * MIB), ==, 4);
    expect_that(granted_to("libnvidia-test.so", 32 * MIB), ==, 4);
}

TEST(the_limit_spares_only_the_driver, .library_only = true,
     .environment = "GPUPOOL_HOST_LIMIT=16M", .says = "refusing 32", .lines = 1)
{
    int (*allocates)(size_t) = dlsym(dlopen("libcuda.so.0", RTLD_NOW), "driver_allocates");

    expect_that(granted_to("libcudart.so.0", 32 * MIB), ==, 0);
    for (size_t size = MIB; size >= 4096; size /= 2)
        while (malloc(size))
            continue;
    expect(allocates && allocates(4096) == 4 && !malloc(MIB));
}
