/* Frees that are wrong, and can be seen to be. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/preload/host/support.h"

#define ABORTS(text) .library_only = true, .signal = SIGABRT, .says = text, .lines = 1

static void *free_in_thread(void *block)
{
    free(block);
    return NULL;
}

static void *freed(size_t size)
{
    void *block = malloc(size), *copy = opaque(block);

    free(block);
    return copy;
}

TEST(a_double_free_aborts, ABORTS("double free"))
{
    void *block = freed(40);

    free(malloc(400));
    free(block);
}

TEST(a_double_free_in_another_thread_aborts, ABORTS("double free"))
{
    pthread_join(start_thread(free_in_thread, freed(3000)), NULL);
}

TEST(a_double_free_after_a_trim_aborts, ABORTS("double free"))
{
    void *block = freed(20000);

    malloc_trim(0);
    free(block);
}

TEST(a_double_free_of_an_overwritten_block_aborts, ABORTS("double free"))
{
    free(memset(freed(40), 0, 40));
    malloc_trim(0);
}

TEST(a_double_free_of_a_large_block_aborts, ABORTS("double free"))
{
    free(freed(MIB));
}

TEST(a_realloc_after_free_aborts, ABORTS("realloc(0x"))
{
    free(realloc(freed(40), 41));
}

TEST(a_free_inside_a_small_block_aborts, ABORTS("invalid pointer: it is 16 bytes into a block"))
{
    free(opaque(filled(48, 0) + 16));
}

TEST(a_free_inside_a_large_block_aborts, ABORTS("invalid pointer"))
{
    free(opaque(filled(MIB, 0) + 4096));
}

TEST(a_free_of_the_stack_aborts, ABORTS("invalid pointer"))
{
    _Alignas(16) char local[64] = {0};

    free(opaque(local + 32));
}

/* The same mistakes, at many sizes, made against glibc and against the library. */
struct allocator {
    void *(*allocate)(size_t size);
    void (*release)(void *block);
};

enum mistake {
    TWICE,
    TWICE_WITH_OTHERS_BETWEEN,
    TWICE_AFTER_A_FULL_CACHE,
    MISALIGNED,
    INSIDE,
    JUST_BEFORE,
    STATIC_DATA,
    MISTAKES,
};

static void make_mistake(struct allocator with, enum mistake mistake, size_t size)
{
    static _Alignas(16) char data[64];
    char *blocks[300];
    size_t count = size < MIB ? COUNT_OF(blocks) : 8;

    for (size_t i = 0; i < count; i++)
        blocks[i] = memset(with.allocate(size), 0, size_min(size, 4 * KIB));

    char *block = blocks[2];
    char *wrong[MISTAKES] = {block, block, block, block + 1, block + 16, block - 8, data + 32};
    size_t others = mistake == TWICE_AFTER_A_FULL_CACHE ? count - 4 : mistake != TWICE;

    if (wrong[mistake] == block)
        with.release(block);
    for (size_t i = 0; i < others; i++)
        with.release(blocks[4 + i]);
    with.release(wrong[mistake]);
}

static bool is_caught(struct allocator with, enum mistake mistake, size_t size)
{
    pid_t child = fork();
    int status;

    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        close(STDERR_FILENO);
        make_mistake(with, mistake, size);
        _exit(EXIT_SUCCESS);
    }
    expect(child > 0 && waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

TEST(wrong_frees_that_glibc_catches_are_caught, .library_only = true)
{
    const size_t sizes[] = {24, 100, 1000, 5000, 60 * KIB, 100 * KIB, MIB, 40 * MIB};
    int by_glibc = 0;

    for (enum mistake mistake = 0; mistake < MISTAKES; mistake++) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            by_glibc += is_caught((struct allocator){glibc_malloc, glibc_free}, mistake, sizes[i]);
            if (!is_caught((struct allocator){malloc, free}, mistake, sizes[i]))
                fail_at(__FILE__, __LINE__, "mistake %d to abort at %zu bytes", mistake, sizes[i]);
        }
    }
    expect_that(by_glibc, >, MISTAKES * COUNT_OF(sizes) / 2);
}
