#include "tests/preload/host/support.h"

#include <dlfcn.h>
#include <sys/wait.h>

static char **arguments;

/* glibc gives constructors the arguments of main. */
__attribute__((constructor)) static void note_arguments(int count, char **values)
{
    (void)count;
    arguments = values;
}

/* The library's blocks have no header, so their usable sizes differ from glibc's. */
void prove_library_was_used(void)
{
    expect(is_in_library(dlsym(RTLD_DEFAULT, "posix_memalign")));
    if (!getenv("GPUPOOL_POOL") && !getenv("TEST_RIVAL_IS_FIRST"))
        expect_that(malloc_usable_size(malloc(1)), ==, 16);
}

void *glibc_function(const char *name)
{
    typeof(dlsym) *real_dlsym = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
    void *function = real_dlsym(dlopen("libc.so.6", RTLD_LAZY), name);

    expect(function && !is_in_library(function));
    return function;
}

size_t opaque_size(size_t size)
{
    return size;
}

void *opaque(void *pointer)
{
    return pointer;
}

char *filled(size_t size, int byte)
{
    char *block = malloc(size);

    expect(block);
    return memset(block, byte, size);
}

size_t burst(size_t total, size_t piece)
{
    void **newest = NULL, **block;
    size_t size = 0;

    for (; size < total && (block = malloc(piece)); size += piece, newest = block)
        *(void **)memset(block, 1, piece) = newest;
    while ((block = newest)) {
        newest = *block;
        free(block);
    }
    return size;
}

pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    expect_that(pthread_create(&thread, NULL, run, argument), ==, 0);
    return thread;
}

void in_child(void (*child)(void))
{
    pid_t pid = fork();
    int status;

    if (pid == 0) {
        alarm(60);
        child();
        _exit(EXIT_SUCCESS);
    }
    expect(pid > 0 && waitpid(pid, &status, 0) == pid);
    expect_that(status, ==, 0);
}

void restart_after(void (*prepare)(void))
{
    if (getenv("TEST_RESTARTED"))
        return;
    prepare();
    setenv("TEST_RESTARTED", "1", 1);
    execv(arguments[0], arguments);
    fail_at(__FILE__, __LINE__, "to restart");
}

/* The kernel counts a thread for a moment after it has been joined. */
void wait_to_be_alone(int seconds)
{
    for (int i = 0; i < 20 * seconds && status_number("Threads:") > 1; i++)
        usleep(50000);
    expect_that(status_number("Threads:"), ==, 1);
}
