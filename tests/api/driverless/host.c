/* The host's pools, in a program that is linked to no driver. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/built.h"
#include "tests/api/calls.h"

static void use(gpupool_pool *pool, size_t size)
{
    gpupool_scope *scope;
    void *block;

    works(gpupool_allocate_zeroed(pool, size, 1, NULL, &block));
    expect(is_filled(block, size, 0));
    memset(block, 5, size);
    works(gpupool_reallocate(pool, &block, 3 * size, NULL));
    expect(is_filled(block, size, 5) && describe((char *)block + size).start == block);
    works(gpupool_free(pool, block, NULL));
    works(gpupool_scope_create(pool, "a", &(gpupool_field){size, 0}, 1, 0, NULL, &scope));
    works(gpupool_scope_drop(scope, NULL));
}

static void use_the_host(void)
{
    gpupool_pool *own = own_pool(.place = GPUPOOL_HOST, .growth = 64 * KIB);

    use(own, 5000);
    use(pool_of(GPUPOOL_HOST), 5000);
    expect_that(stats_of(own).live, ==, 0);
    release(pool_of(GPUPOOL_HOST), NULL);
    works(gpupool_destroy(own));
    works(gpupool_mark("on the host"));
}

static void expect_no_device(void)
{
    const gpupool_place places[] = {0, GPUPOOL_PINNED, GPUPOOL_MANAGED};
    gpupool_streams *streams;
    gpupool_pool *pool;

    for (size_t i = 0; i < COUNT_OF(places); i++) {
        fails(gpupool_default_pool(places[i], &pool), NO_DEVICE);
        fails(gpupool_create(&(gpupool_config){.place = places[i]}, &pool), NO_DEVICE);
    }
    fails(gpupool_streams_create(0, 1, &streams), NO_DEVICE);
    expect(gpupool_cupy_allocate(NULL, 1, 0) == NULL);
    gpupool_torch_empty_cache();
    use_the_host();
}

TEST(the_host_needs_no_driver_and_loads_none)
{
    use_the_host();
    works(gpupool_save(scratch_directory()));
    expect(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) == NULL);
}

TEST(without_a_driver_there_is_no_device, QUIET)
{
    if (dlopen("libcuda.so.1", RTLD_LAZY))
        skip("this machine has a driver");
    expect_no_device();
}

TEST(with_an_old_driver_there_is_no_device, QUIET)
{
    expect(dlopen(built("sim/old/libcuda.so.1"), RTLD_NOW));
    expect_no_device();
}

TEST(with_a_driver_that_finds_no_card_there_is_no_device, "GPUSIM_DEVICES=0 " QUIET)
{
    expect(dlopen(built("sim/libcuda.so.1"), RTLD_NOW));
    expect_no_device();
}

static bool is_over;

static void *keep_using(void *pool)
{
    for (size_t round = 0; !load_acquire(&is_over); round++) {
        use(pool, 1 + round % 100 * 500);
        use_the_host();
    }
    return NULL;
}

TEST(a_child_may_use_the_pools_that_threads_were_using_at_the_fork)
{
    gpupool_pool *pool = own_pool(.place = GPUPOOL_HOST, .growth = 64 * KIB);
    void *inherited = memset(allocate(pool, 1000, NULL), 9, 1000);
    pthread_t threads[2];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        expect(pthread_create(&threads[i], NULL, keep_using, pool) == 0);
    for (int round = 0, status; round < 100; round++) {
        pid_t child = fork();

        if (child == 0) {
            alarm(20);
            expect(is_filled(inherited, 1000, 9));
            works(gpupool_free(pool, inherited, NULL));
            use(pool, 100 * KIB);
            release(pool, NULL);
            use_the_host();
            _exit(EXIT_SUCCESS);
        }
        expect(child > 0 && waitpid(child, &status, 0) == child);
        expect_that(status, ==, 0);
    }
    store_release(&is_over, true);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        expect(pthread_join(threads[i], NULL) == 0);
    expect_that(stats_of(pool).live, ==, 1000);
}
