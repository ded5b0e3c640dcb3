/* Runs a command on the simulated driver, with the stand-ins that lie beside this program. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As for env(1). */
enum {
    CANNOT_PREPARE = 125,
    CANNOT_EXECUTE = 126,
    COMMAND_NOT_FOUND = 127
};

static _Noreturn void fail(int status, const char *subject, const char *reason)
{
    fprintf(stderr, "gpusim: %s: %s\n", subject, reason);
    exit(status);
}

static const char *own_folder(void)
{
    static char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        fail(CANNOT_PREPARE, "/proc/self/exe", strerror(errno));
    *strrchr(path, '/') = '\0';
    if (strpbrk(path, " :"))
        fail(CANNOT_PREPARE, path, "LD_PRELOAD can't name a path with a space or a colon");
    return path;
}

static char *join(const char *first, const char *separator, const char *second)
{
    char *joined;
    if (asprintf(&joined, "%s%s%s", first, *first && *second ? separator : "", second) < 0)
        fail(CANNOT_PREPARE, second, strerror(ENOMEM));
    return joined;
}

static const char *value_of(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static void set(const char *name, const char *value)
{
    if (setenv(name, value, 1) != 0)
        fail(CANNOT_PREPARE, name, strerror(errno));
}

static void set_list(const char *name, const char *first, const char *second)
{
    char *list = join(first, ":", second);
    set(name, list);
    free(list);
}

int main(int count, char **arguments)
{
    if (count < 2 || arguments[1][0] == '-') {
        fprintf(stderr, "usage: %s COMMAND [ARGUMENT]...\n", arguments[0]);
        return CANNOT_PREPARE;
    }

    /* The stand-ins come last, so that any other preload can wrap them. */
    const char *folder = own_folder();
    char *standins = join(folder, "/", "libcudart-standins.so");
    char *driver = join(folder, "/", "driver");
    set_list("LD_PRELOAD", value_of("LD_PRELOAD"), standins);
    set_list("LD_LIBRARY_PATH", driver, value_of("LD_LIBRARY_PATH"));
    free(standins);
    free(driver);

    /* Only cuDNN's legacy calls have stand-ins. */
    set("TORCH_CUDNN_V8_API_DISABLED", "1");

    execvp(arguments[1], arguments + 1);
    fail(errno == ENOENT ? COMMAND_NOT_FOUND : CANNOT_EXECUTE, arguments[1], strerror(errno));
}
