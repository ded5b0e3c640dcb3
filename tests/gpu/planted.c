/* Stands in for the device tests, with a failure and a hang, to test what runs them. They leave
 * their marks in the current folder. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/preload/harness.h"

void prove_library_was_used(void)
{
    expect(is_in_library((void *)dlsym));
}

/* The lock is the device. It is held until the test and its children have ended. */
static bool lock_device(int how)
{
    return flock(open("device.lock", O_CREAT | O_RDWR, 0600), how | LOCK_NB) == 0;
}

static void meet(const char *own, const char *other)
{
    expect(lock_device(LOCK_SH));
    mkdir(own, 0700);
    while (access(other, F_OK) != 0)
        usleep(1000);
}

TEST(hangs_with_a_child, .library_only = true)
{
    expect(lock_device(LOCK_SH));
    expect(fork() >= 0);
    sleep(60);
}

TEST(needs_the_device_to_itself, .library_only = true)
{
    needs_whole_device();
    expect(access("last", F_OK) == 0);
    while (!lock_device(LOCK_EX))
        usleep(1000);
}

TEST(takes_a_fraction_of_the_device, "GPUPOOL_FRACTION=0.5", .library_only = true)
{
    expect(access("last", F_OK) == 0 && lock_device(LOCK_EX));
}

TEST(fails, .library_only = true)
{
    expect(!under_library());
}

TEST(waits_for_the_next, .library_only = true)
{
    meet("first", "last");
}

TEST(waits_for_the_one_before, .library_only = true)
{
    meet("last", "first");
}
