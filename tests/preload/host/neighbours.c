/* Other allocators in the same process. */
#include <dlfcn.h>
#include <stdio.h>

#include "tests/preload/host/support.h"

TEST(glibcs_own_blocks_go_back_to_glibc)
{
    for (size_t size = 100; size < 10 * MIB; size *= 100) {
        char *block = memset(glibc_malloc(size), 'g', size);

        expect_that(malloc_usable_size(block), >=, size);
        block = realloc(block, 2 * size);
        expect(block && is_filled(block, size, 'g'));
        free(block);
    }
}

typeof(malloc) __libc_malloc, __libc_valloc, __libc_pvalloc;
typeof(calloc) __libc_calloc;
typeof(memalign) __libc_memalign;
typeof(realloc) __libc_realloc;
typeof(free) __libc_free;

TEST(blocks_cross_between_the_family_and_glibcs_aliases)
{
    void *blocks[] = {__libc_malloc(1),  __libc_calloc(1, 1), __libc_memalign(64, 1),
                      __libc_valloc(1),  __libc_pvalloc(1),   __libc_realloc(malloc(1), 300),
                      strdup("a string")};

    if (under_library())
        expect_that(malloc_usable_size(blocks[0]), ==, 16);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        __libc_free(realloc(blocks[i], 5000));
}

TEST(glibcs_reports_speak_of_the_heap_that_serves, .library_only = true,
     .says = "in use bytes     =  1")
{
    char *text, *total;
    FILE *file = open_memstream(&text, &(size_t){0});

    expect(malloc(100 * MIB) && malloc_info(0, file) == 0 && fclose(file) == 0);
    expect((total = strstr(text, "\"current\" size=\"")));
    expect_that(strtol(total + strlen("\"current\" size=\""), NULL, 10), >=, 100 * MIB);
    malloc_stats();
}

/* The loader finds the rival by the test program's run path. */
static void preload_both(const char *first, const char *second)
{
    char *list;

    expect_that(asprintf(&list, "%s %s", first, second), >, 0);
    setenv("LD_PRELOAD", list, 1);
}

static void put_rival_second(void)
{
    preload_both(getenv("LD_PRELOAD"), "librival.so");
}

static void put_rival_first(void)
{
    preload_both("librival.so", getenv("LD_PRELOAD"));
}

static void expect_rival_to_get_back(void *block)
{
    const int *frees = dlsym(RTLD_DEFAULT, "rival_frees");

    expect(frees);

    int before = *frees;
    free(realloc(block, 200));
    expect_that(*frees, ==, before + 2);
}

TEST(a_later_allocator_gets_its_blocks_back, .library_only = true)
{
    restart_after(put_rival_second);

    void *(*rival_allocate)(size_t) = dlsym(RTLD_DEFAULT, "rival_allocate");
    expect(rival_allocate);
    expect_rival_to_get_back(rival_allocate(100));
}

TEST(a_later_allocator_serves_when_forwarding, .library_only = true,
     .environment = "GPUPOOL_POOL=none")
{
    restart_after(put_rival_second);
    expect_rival_to_get_back(malloc(100));
}

TEST(an_earlier_allocator_is_named, .library_only = true, .environment = "TEST_RIVAL_IS_FIRST=1",
     .says = "librival.so serves malloc", .lines = 1)
{
    restart_after(put_rival_first);
    expect_rival_to_get_back(malloc(100));

    /* The rival defines none of these, and they do what they would without the library. */
    expect_rival_to_get_back(reallocarray(malloc(100), 2, 60));
    __libc_free(memalign(64, 100));
    ((void (*)(void *, size_t))dlsym(RTLD_DEFAULT, "free_sized"))(malloc(100), 100);
}
