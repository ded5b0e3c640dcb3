/* What a program did to a block's pages ends when it frees the block. */
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/preload/host/support.h"

/* So large that glibc always gives it a mapping of its own. */
#define SIZE (40 * MIB)

static char *next_block;

static void check_contents(void)
{
    expect(is_filled(next_block, SIZE, 'n'));
}

static char *aligned_block(size_t size)
{
    char *block = valloc(size);

    expect(block);
    return memset(block, 'o', size);
}

static void expect_a_plain_next_block(void)
{
    next_block = filled(SIZE, 'n');
    in_child(check_contents);
    free(next_block);
}

TEST(advice_about_forks_ends_at_the_free)
{
    const int advice[] = {MADV_DONTFORK, MADV_WIPEONFORK};

    for (size_t i = 0; i < COUNT_OF(advice); i++) {
        char *block = aligned_block(SIZE);

        expect_that(madvise(block + MIB, 4 * KIB, advice[i]), ==, 0);
        free(block);
        expect_a_plain_next_block();
    }
}

TEST(advice_given_through_syscall_ends_at_the_free)
{
    char *block = aligned_block(SIZE);

    expect_that(syscall(SYS_madvise, block + MIB, 4 * KIB, MADV_DONTFORK), ==, 0);
    free(block);
    expect_a_plain_next_block();
}

TEST(a_binding_to_a_node_ends_at_the_free)
{
    char *block = aligned_block(SIZE);
    unsigned long nodes = 1;
    int policy = -1;

    if (syscall(SYS_mbind, block, SIZE, (long)MPOL_BIND, &nodes, 64L, 0L) != 0)
        skip("this process may not bind memory");
    free(block);
    block = aligned_block(SIZE);
    expect_that(syscall(SYS_get_mempolicy, &policy, NULL, 0L, block, (long)MPOL_F_ADDR), ==, 0);
    expect_that(policy, ==, MPOL_DEFAULT);
}

TEST(a_file_mapped_over_a_block_is_left_alone_after_the_free)
{
    const int flags = MAP_SHARED | MAP_FIXED, writable = PROT_READ | PROT_WRITE;
    int file = memfd_create("saved", 0);

    expect_that(ftruncate(file, 2 * MIB), ==, 0);
    for (int way = 0; way < 3; way++) {
        char *block = aligned_block(SIZE), saved = 0;
        void *mapped = way == 0   ? mmap(block, MIB, writable, flags, file, MIB)
                       : way == 1 ? mmap64(block, MIB, writable, flags, file, MIB)
                                  : (void *)syscall(SYS_mmap, block, MIB, (long)writable,
                                                    (long)flags, (long)file, MIB);

        expect(mapped == block);
        block[8 * KIB] = 's';
        free(block);
        expect_a_plain_next_block();
        expect(pread(file, &saved, 1, MIB + 8 * KIB) == 1 && saved == 's');
    }
}

TEST(a_guard_page_ends_at_the_free)
{
    char *block = aligned_block(SIZE);

    expect_that(mprotect(block + SIZE - 8 * KIB, 4 * KIB, PROT_NONE), ==, 0);
    free(block);
    expect_a_plain_next_block();
}

TEST(a_guard_page_ends_when_realloc_cuts_it_off)
{
    char *block = aligned_block(SIZE);

    expect_that(mprotect(block + SIZE / 2, 4 * KIB, PROT_NONE), ==, 0);
    expect(realloc(block, MIB));
    expect_a_plain_next_block();
}

TEST(advice_does_not_stay_behind_when_realloc_moves_the_pages)
{
    char *block = aligned_block(SIZE);

    expect(malloc(MIB));
    expect_that(madvise(block, SIZE, MADV_DONTFORK), ==, 0);
    expect(realloc(block, 2 * SIZE));
    expect_a_plain_next_block();
}

TEST(a_lock_ends_at_the_free_and_a_neighbour_keeps_its_own)
{
    char *block = aligned_block(SIZE + 4 * KIB), *neighbour = aligned_block(SIZE);

    if (mlock(block + SIZE, 4 * KIB) != 0 || mlock(neighbour, 8 * KIB) != 0)
        skip("this process may not lock memory");
    free(block);
    expect_that(status_number("VmLck:"), ==, 8);
    free(neighbour);
    expect_that(status_number("VmLck:"), ==, 0);
}

TEST(a_wish_for_huge_pages_ends_at_the_free, .library_only = true)
{
    char *block = valloc(SIZE);
    size_t before = resident_bytes();

    if (madvise(block, SIZE, MADV_HUGEPAGE) != 0)
        skip("the kernel has no huge pages");
    free(block);
    expect((block = malloc(SIZE)));
    for (size_t offset = 0; offset < SIZE; offset += MIB)
        block[offset] = 1;
    expect_that(resident_bytes(), <, before + 4 * MIB);
}
