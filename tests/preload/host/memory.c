/* What the heap costs, when it gives memory back, and the settings that change that. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/preload/host/support.h"

#define BURST (512 * MIB)

static long page_faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

TEST(freed_pages_are_reused_without_faults, .library_only = true)
{
    burst(128 * MIB, 32 * MIB);

    long before = page_faults();
    for (int step = 0; step < 4; step++)
        burst(128 * MIB, (32 * MIB) >> step);
    expect_that(page_faults() - before, <, 32);
}

TEST(untouched_blocks_cost_nothing)
{
    size_t before = resident_bytes();

    for (int round = 0; round < 2; round++) {
        void *plain = malloc(GIB), *zeroed = calloc(1, GIB);

        expect(plain && zeroed);
        expect_that(resident_bytes(), <, before + 8 * MIB);
        free(plain);
        free(zeroed);
    }
}

static void touch_sparsely(char *block, size_t size)
{
    expect(block);
    for (size_t offset = 0; offset < size; offset += 512 * KIB)
        block[offset] = 1;
}

/* Enough uses for dense pages to be made huge. */
static void reuse_often(size_t total, size_t size)
{
    for (int round = 0; round < 150; round++)
        burst(total, size);
}

TEST(sparse_blocks_cost_only_their_touched_pages_even_after_dense_ones, .library_only = true)
{
    char *blocks[200];

    reuse_often(32 * MIB, 4 * MIB);
    malloc_trim(0);

    size_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            touch_sparsely(blocks[i] = round ? calloc(1, MIB) : malloc(MIB), MIB);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            touch_sparsely(blocks[i] = realloc(blocks[i], 2 * MIB), 2 * MIB);
        expect_that(resident_bytes(), <, before + 12 * MIB);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            free(blocks[i]);
    }
}

TEST(a_large_block_touched_in_other_places_each_time_stays_sparse)
{
    size_t before = resident_bytes();

    for (size_t offset = 0; offset < 256 * KIB; offset += 4 * KIB) {
        char *block = malloc(128 * MIB);

        expect(block);
        touch_sparsely(block + offset, 127 * MIB);
        expect_that(resident_bytes(), <, before + 4 * MIB);
        free(block);
    }
}

static size_t huge_bytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[128];
    size_t kibibytes = 0;

    expect(file);
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, "AnonHugePages:", 14) == 0)
            kibibytes = strtoul(line + 14, NULL, 10);
    fclose(file);
    return KIB * kibibytes;
}

static void require_huge_pages(void)
{
    enum {
        COLLAPSE = 25
    };
    char *mapping = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    expect(mapping != MAP_FAILED);
    madvise(mapping, 4 * MIB, MADV_HUGEPAGE);
    memset(mapping, 1, 4 * MIB);
    if (!huge_bytes() ||
        madvise((void *)align_up((uintptr_t)mapping, 2 * MIB), 2 * MIB, COLLAPSE) != 0)
        skip("the kernel has no huge pages to give, or no MADV_COLLAPSE");
    munmap(mapping, 4 * MIB);
}

TEST(dense_pages_become_huge_when_they_are_often_reused, .library_only = true)
{
    require_huge_pages();
    for (int round = 0; round < 10; round++)
        burst(16 * MIB, 16 * MIB);
    expect_that(huge_bytes(), ==, 0);
    reuse_often(16 * MIB, 16 * MIB);
    expect_that(huge_bytes(), >, 0);
}

TEST(asking_for_huge_pages_breaks_none_up, .library_only = true)
{
    require_huge_pages();
    reuse_often(16 * MIB, 16 * MIB);

    size_t before = huge_bytes();
    expect_that(before, >, 0);
    for (size_t size = 3 * MIB; size < 16 * MIB; size += 2 * MIB) {
        char *block = valloc(size);

        expect(block && madvise(block + 1, size - 1, MADV_HUGEPAGE) != 0);
        expect(madvise(block + 4 * KIB, size - 4 * KIB, MADV_HUGEPAGE) == 0);
        free(block);
    }
    expect_that(huge_bytes(), >=, before);
}

TEST(huge_pages_on_uses_them_at_the_first_touch, .library_only = true,
     .environment = "GPUPOOL_HOST_HUGE_PAGES=on")
{
    require_huge_pages();

    size_t before = huge_bytes();
    touch_sparsely(malloc(16 * MIB), 16 * MIB);
    expect_that(huge_bytes(), >, before);
}

TEST(huge_pages_off_never_uses_them, .library_only = true,
     .environment = "GPUPOOL_HOST_HUGE_PAGES=off")
{
    require_huge_pages();
    reuse_often(16 * MIB, 16 * MIB);
    expect_that(huge_bytes(), ==, 0);
}

TEST(a_large_block_grows_without_a_second_copy)
{
    size_t before = resident_bytes(), size = 128 * MIB;
    char *block = filled(size, 'g');

    for (int round = 1; round <= 3; round++) {
        expect(malloc(MIB));
        block = realloc(block, size << round);
        expect(block && is_filled(block, size, 'g'));
    }
    expect_that(KIB * status_number("VmHWM:"), <, before + size + size / 2);
    block = realloc(block, MIB);
    expect(block && is_filled(block, MIB, 'g'));
    malloc_trim(0);
    expect_that(resident_bytes(), <, before + 16 * MIB);
}

TEST(idle_pages_of_one_kind_pay_for_growth_in_another, .library_only = true)
{
    burst(128 * MIB, 1000);
    burst(128 * MIB, 128 * MIB);
    expect_that(KIB * status_number("VmHWM:"), <, 160 * MIB);
}

TEST(malloc_trim_gives_everything_back_at_once, .library_only = true)
{
    size_t before = resident_bytes();

    burst(64 * MIB, 100);
    burst(64 * MIB, MIB);
    expect_that(resident_bytes(), >, before + 60 * MIB);
    expect_that(malloc_trim(0), ==, 1);
    expect_that(malloc_trim(0), ==, 0);
    expect_that(resident_bytes(), <, before + 6 * MIB);
}

TEST(keep_bounds_the_idle_pages, .library_only = true, .environment = "GPUPOOL_HOST_KEEP=32M")
{
    size_t before = resident_bytes();

    burst(128 * MIB, 4 * MIB);
    expect_that(resident_bytes(), >, before + 24 * MIB);
    expect_that(resident_bytes(), <, before + 40 * MIB);
}

TEST(past_the_limit_malloc_fails_and_the_program_goes_on, .library_only = true,
     .environment = "GPUPOOL_HOST_LIMIT=64M", .says = "and GPUPOOL_HOST_LIMIT is 64", .lines = 1)
{
    char *block = filled(MIB, 'b');

    errno = 0;
    expect(!malloc(64 * MIB) && errno == ENOMEM);
    expect(!realloc(opaque(block), 65 * MIB) && is_filled(block, MIB, 'b'));
    for (size_t piece = 64; piece <= MIB; piece *= 128) {
        size_t granted = burst(BURST, piece);

        expect_that(granted, >, 60 * MIB);
        expect_that(granted, <, 64 * MIB);
    }
    expect_that(KIB * status_number("VmHWM:"), <, 76 * MIB);
}

TEST(a_bad_limit_is_named_and_ignored, .library_only = true, .lines = 1,
     .environment = "GPUPOOL_HOST_LIMIT=64", .says = "GPUPOOL_HOST_LIMIT=64 is ambiguous")
{
    expect(malloc(128 * MIB));
}

static void limit_addresses(void)
{
    expect_that(setrlimit(RLIMIT_AS, &(struct rlimit){256 * MIB, 256 * MIB}), ==, 0);
}

TEST(ulimit_v_can_be_used_up_in_any_size)
{
    restart_after(limit_addresses);
    expect_that(burst(BURST, 100 * MIB), ==, 200 * MIB);

    void *mapping = mmap(NULL, 200 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(mapping != MAP_FAILED && munmap(mapping, 200 * MIB) == 0);
    expect_that(burst(BURST, 4000), >, 220 * MIB);
    expect_that(burst(BURST, MIB), >, 220 * MIB);
    expect_that(burst(BURST, 100 * MIB), ==, 200 * MIB);
}

static void expect_room_for(size_t size)
{
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    expect(mapping != MAP_FAILED && munmap(mapping, size) == 0);
}

TEST(addresses_freed_between_live_blocks_make_room_under_a_later_limit, .library_only = true)
{
    void *blocks[200];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        expect((blocks[i] = malloc(MIB + 100)));
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        free(blocks[i]);
    limit_addresses();
    expect_room_for(120 * MIB);
    for (size_t i = 1; i < COUNT_OF(blocks) - 1; i += 2)
        free(blocks[i]);
    expect_room_for(210 * MIB);
}

static void *do_nothing(void *unused)
{
    return unused;
}

TEST(holes_under_a_limit_on_addresses_leave_mappings_for_the_program, .library_only = true)
{
    static void *blocks[140000];

    expect_that(setrlimit(RLIMIT_AS, &(struct rlimit){10 * GIB, 10 * GIB}), ==, 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (!(blocks[i] = malloc(64 * KIB)))
            skip("this machine doesn't overcommit enough");
    for (size_t i = COUNT_OF(blocks); i > 0; i -= 2)
        free(blocks[i - 2]);
    pthread_join(start_thread(do_nothing, NULL), NULL);
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
        free(blocks[i]);
    expect_room_for(9 * GIB);
}

TEST(calloc_is_zero_over_locked_pages)
{
    char *block = filled(8 * MIB, 'x');

    /* The library doesn't see this call, and so keeps the pages. */
    if (((typeof(mlock) *)glibc_function("mlock"))(block + MIB, 32 * KIB) != 0)
        skip("this process may not lock memory");
    free(block);
    malloc_trim(0);
    block = calloc(8, MIB);
    expect(block && is_filled(block, 8 * MIB, 0));
}

#if __GLIBC_PREREQ(2, 33)
TEST(mallinfo2_counts_what_is_in_use)
{
    struct mallinfo2 before = mallinfo2();

    for (int i = 0; i < 1000; i++)
        expect(malloc(1000));
    expect(malloc(8 * MIB));

    struct mallinfo2 after = mallinfo2();
    size_t added = after.uordblks + after.hblkhd - before.uordblks - before.hblkhd;
    expect_that(added, >=, 8 * MIB + 1000000);
    expect_that(added, <, 8 * MIB + 1100000);
    expect_that(after.arena, ==, after.uordblks + after.fordblks);
}
#endif
