/* Frees that are wrong, and can be seen to be. */
#include <signal.h>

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
