/* The malloc family's contract. Each test passes on glibc too, which is what makes it glibc's. */
#include <dlfcn.h>
#include <gnu/libc-version.h>

#include "tests/preload/host/libraries/early.h"
#include "tests/preload/host/support.h"

#define expect_refusal(call, error)    \
    do {                               \
        errno = 0;                     \
        expect(!(call));               \
        expect_that(errno, ==, error); \
    } while (0)

static const size_t sizes[] = {1,       16,       17,           255,      1025,
                               4096,    56 * KIB, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1,
                               MIB - 1, 9 * MIB,  40 * MIB};

static void check_blocks(void)
{
    char *blocks[COUNT_OF(sizes)];

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = malloc(sizes[i]);
        expect(blocks[i] && (uintptr_t)blocks[i] % 16 == 0);
        expect_that(malloc_usable_size(blocks[i]), >=, sizes[i]);
        memset(blocks[i], (int)i, malloc_usable_size(blocks[i]));
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        expect(is_filled(blocks[i], malloc_usable_size(blocks[i]), (int)i));
        errno = EDOM;
        free(blocks[i]);
        expect_that(errno, ==, EDOM);
    }
}

static void check_calloc(void)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        free(filled(sizes[i], 0xff));

        char *same = calloc(1, sizes[i]);
        expect(same && is_filled(same, sizes[i], 0));
        free(memset(same, 0xff, sizes[i]));

        char *larger = calloc(sizes[i], 2);
        expect(larger && is_filled(larger, 2 * sizes[i], 0));
        free(larger);
    }
}

static void check_realloc(void)
{
    for (size_t from = 0; from < COUNT_OF(sizes); from++) {
        for (size_t to = 0; to < COUNT_OF(sizes); to++) {
            char *block = filled(sizes[from], 'a'), *neighbour = malloc(sizes[from]);

            block = realloc(block, sizes[to]);
            expect(block && is_filled(block, size_min(sizes[from], sizes[to]), 'a'));
            expect_that(malloc_usable_size(block), >=, sizes[to]);
            block[sizes[to] - 1] = 'z';
            free(block);
            free(neighbour);
        }
    }
}

static void check_alignment(void)
{
    for (size_t alignment = sizeof(void *); alignment <= 16 * MIB; alignment *= 2) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            void *blocks[3] = {memalign(alignment, sizes[i]), aligned_alloc(alignment, sizes[i])};

            expect_that(posix_memalign(&blocks[2], alignment, sizes[i]), ==, 0);
            for (size_t j = 0; j < COUNT_OF(blocks); j++) {
                expect(blocks[j] && (uintptr_t)opaque(blocks[j]) % alignment == 0);
                expect_that(malloc_usable_size(blocks[j]), >=, sizes[i]);
                free(blocks[j]);
            }
        }
    }
}

static void check_family(void)
{
    check_blocks();
    check_calloc();
    check_realloc();
    check_alignment();
}

TEST(the_family_works)
{
    check_family();
}

TEST(the_family_works_forwarded, .library_only = true, .environment = "GPUPOOL_POOL=device")
{
    expect_that(malloc_usable_size(malloc(1)), ==, malloc_usable_size(glibc_malloc(1)));
    check_family();
}

TEST(the_family_works_traced, .library_only = true,
     .environment = "GPUPOOL_TRACE=@/trace GPUPOOL_TRACE_HOST=all")
{
    check_family();
    expect_that(access(getenv("GPUPOOL_TRACE") ?: "", R_OK), ==, 0);
}

TEST(the_family_works_in_sized_chunks, .library_only = true,
     .environment = "GPUPOOL_HOST_INITIAL=3 GPUPOOL_HOST_REALLOCATE=5 GPUPOOL_HOST_KEEP=0")
{
    check_family();
}

TEST(a_size_of_zero_gets_a_block_of_its_own)
{
    size_t zero = opaque_size(0);
    void *blocks[] = {malloc(zero),        malloc(zero),        calloc(zero, 1),
                      calloc(1, zero),     realloc(NULL, zero), memalign(256, zero),
                      memalign(MIB, zero), pvalloc(zero)};

    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        expect(blocks[i]);
        for (size_t j = 0; j < i; j++)
            expect(blocks[i] != blocks[j]);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
}

TEST(null_is_harmless_and_realloc_to_zero_frees)
{
    void *block = malloc(100), *address = opaque(block);

    free(NULL);
    expect_that(malloc_usable_size(NULL), ==, 0);
    expect_refusal(realloc(block, opaque_size(0)), 0);
    expect(malloc(100) == address);
}

TEST(impossible_sizes_are_refused)
{
    const size_t impossible[] = {SIZE_MAX,     SIZE_MAX - 4095, SIZE_MAX / 2 + 1,
                                 SIZE_MAX / 2, (size_t)1 << 60, (size_t)1 << 48};

    for (size_t i = 0; i < COUNT_OF(impossible); i++) {
        size_t size = opaque_size(impossible[i]);
        char *small = filled(10, 's'), *large = filled(40 * MIB, 'l');
        void *result = &result;

        expect_refusal(malloc(size), ENOMEM);
        expect_refusal(calloc(1, size), ENOMEM);
        expect_refusal(calloc(size, size), ENOMEM);
        expect_refusal(memalign(4096, size), ENOMEM);
        expect_refusal(valloc(size), ENOMEM);
        expect_refusal(pvalloc(size), ENOMEM);
        expect_refusal(realloc(opaque(small), size), ENOMEM);
        expect_refusal(realloc(opaque(large), size), ENOMEM);
        expect_refusal(reallocarray(opaque(small), size, size), ENOMEM);
        expect_that(posix_memalign(&result, 64, size), ==, ENOMEM);
        expect(result == &result && is_filled(small, 10, 's') && is_filled(large, 40 * MIB, 'l'));
        free(small);
        free(large);
    }
}

TEST(more_than_the_machine_has_is_refused_if_glibc_refuses_it)
{
    size_t size = opaque_size((size_t)8 << 40);

    if (glibc_malloc(size))
        skip("this kernel grants any amount of memory");
    expect_refusal(malloc(size), ENOMEM);
}

TEST(odd_alignments_get_glibcs_answers)
{
    const size_t bad[] = {0, 1, 4, 24, 100};
    void *result = &result;

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        expect_that(posix_memalign(&result, bad[i], 10), ==, EINVAL);
    expect(result == &result);
    expect(memalign(opaque_size(0), 10));
    for (int i = 0; i < 8; i++)
        expect((result = memalign(opaque_size(100), 10)) && (uintptr_t)opaque(result) % 128 == 0);
    expect_refusal(memalign(opaque_size(SIZE_MAX), 10), EINVAL);
    expect_refusal(memalign(opaque_size(SIZE_MAX / 2 + 1), 10), ENOMEM);
    expect_that(aligned_alloc(opaque_size(24), 48) == NULL, ==,
                strverscmp(gnu_get_libc_version(), "2.38") >= 0);
}

TEST(valloc_and_pvalloc_give_pages)
{
    void *plain = opaque(valloc(10)), *rounded = opaque(pvalloc(4097));

    expect(plain && rounded && ((uintptr_t)plain | (uintptr_t)rounded) % 4096 == 0);
    expect_that(malloc_usable_size(rounded), >=, 8192);
}

TEST(the_other_names_for_free_free, .library_only = true)
{
    void (*sized)(void *, size_t) = dlsym(RTLD_DEFAULT, "free_sized");
    void (*aligned)(void *, size_t, size_t) = dlsym(RTLD_DEFAULT, "free_aligned_sized");
    void (*old)(void *) = dlsym(RTLD_DEFAULT, "cfree");
    void *block = malloc(64);

    expect(is_in_library(sized) && is_in_library(aligned) && is_in_library(old));
    sized(block, 64);
    expect(aligned_alloc(64, 64) == block);
    aligned(block, 64, 64);
    expect(malloc(64) == block);
    old(block);
    expect(malloc(64) == block);
}

static void *before_libc;

static void allocate_before_libc(void)
{
    before_libc = filled(100, 'p');
}

__attribute__((section(".preinit_array"),
               used)) static void (*const preinit)(void) = allocate_before_libc;

static void check_early_blocks(void)
{
    char *text = realloc(early_block(), MIB), *bytes = realloc(before_libc, MIB);

    expect(text && strcmp(text, "early") == 0 && bytes && is_filled(bytes, 100, 'p'));
    free(text);
    free(bytes);
}

TEST(blocks_from_before_any_constructor_work)
{
    check_early_blocks();
}

TEST(blocks_from_before_any_constructor_work_forwarded, .library_only = true,
     .environment = "GPUPOOL_POOL=none")
{
    check_early_blocks();
}
