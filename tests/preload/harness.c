#include "tests/preload/harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/size.h"
#include "tests/remove_tree.h"

#define TIMEOUT_SECONDS 120
#define SKIPPED_STATUS 77
#define NO_SUCH_TEST_STATUS 3 /* for each.sh */
#define LONGEST_OUTPUT 16384

enum outcome {
    PASSED,
    FAILED,
    SKIPPED,
    OUTCOMES,
};

static struct test *tests, **end_of_tests = &tests;

void harness_register(struct test *test)
{
    *end_of_tests = test;
    end_of_tests = &test->next;
}

bool under_library(void)
{
    return getenv("TEST_UNDER_LIBRARY") != NULL;
}

bool is_in_library(const void *address)
{
    Dl_info info;

    return dladdr(address, &info) && strstr(info.dli_fname, "libgpupool.so");
}

bool is_filled(const void *block, size_t size, int byte)
{
    const char *bytes = block;

    return !size || (*bytes == (char)byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

const char *scratch_directory(void)
{
    return getenv("TEST_SCRATCH");
}

size_t status_number(const char *label)
{
    char text[4096] = "";
    FILE *file = fopen("/proc/self/status", "r");

    expect(file && fread(text, 1, sizeof(text) - 1, file));
    fclose(file);

    const char *line = strstr(text, label);
    expect(line);
    return strtoul(line + strlen(label), NULL, 10);
}

size_t resident_bytes(void)
{
    return KIB * status_number("VmRSS:");
}

void skip(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    _exit(SKIPPED_STATUS);
}

void fail_at(const char *file, int line, const char *format, ...)
{
    va_list arguments;

    fprintf(stderr, "%s:%d: expected ", file, line);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(EXIT_FAILURE);
}

/* In the test's own process. */
static int run_named(const char *name)
{
    for (struct test *test = tests; test; test = test->next) {
        if (strcmp(test->name, name) == 0) {
            test->run();
            if (under_library())
                prove_library_was_used();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "there is no test named %s\n", name);
    return EXIT_FAILURE;
}

/* Settings of the person who runs the tests must not reach them. */
static void forget_settings(void)
{
    for (char **variable = environ; *variable;) {
        char name[NAME_MAX];

        snprintf(name, sizeof(name), "%.*s", (int)strcspn(*variable, "="), *variable);
        if (strncmp(name, "GPUPOOL_", strlen("GPUPOOL_")) != 0 || unsetenv(name) != 0)
            variable++;
    }
    unsetenv("LD_PRELOAD");
}

static void apply_settings(const char *settings, const char *scratch)
{
    char *rest = strdup(settings ? settings : ""), *setting;

    while ((setting = strsep(&rest, " ")) && *setting) {
        char *head = strsep(&setting, "@"), *expanded;

        if (asprintf(&expanded, "%s%s%s", head, setting ? scratch : "", setting ? setting : "") > 0)
            putenv(expanded);
    }
}

static _Noreturn void become_test(const struct test *test, const char *library, const char *scratch)
{
    char program[PATH_MAX] = "";

    if (library) {
        setenv("LD_PRELOAD", library, 1);
        setenv("TEST_UNDER_LIBRARY", "1", 1);
    }
    setenv("TEST_SCRATCH", scratch, 1);
    setenv("TMPDIR", scratch, 1);
    apply_settings(getenv("TEST_SETTINGS"), scratch);
    apply_settings(test->environment, scratch);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    alarm(TIMEOUT_SECONDS);
    if (readlink("/proc/self/exe", program, sizeof(program) - 1) > 0)
        execl(program, program, "--run", test->name, (char *)NULL);
    perror("exec");
    _exit(EXIT_FAILURE);
}

static void read_and_close(FILE *file, char *text)
{
    rewind(file);
    text[fread(text, 1, LONGEST_OUTPUT - 1, file)] = '\0';
    fclose(file);
}

static int count_lines(const char *text)
{
    int lines = 0;

    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

/* Returns NULL, or why the run failed. */
static const char *judge(const struct test *test, bool has_library, int status, const char *errors)
{
    const char *says = has_library ? test->says : NULL;
    int signal = has_library ? test->signal : 0;

    if (WIFSIGNALED(status) && WTERMSIG(status) != signal)
        return WTERMSIG(status) == SIGALRM ? "timed out" : strsignal(WTERMSIG(status));
    if (WIFEXITED(status) && (signal || WEXITSTATUS(status)))
        return signal ? "it should have been ended by a signal" : "a check failed";
    if (!says)
        return *errors ? "it wrote to standard error" : NULL;
    if (!strstr(errors, says))
        return "the expected message is missing";
    return test->lines && count_lines(errors) != test->lines ? "wrong number of lines" : NULL;
}

static enum outcome run_once(const struct test *test, const char *library)
{
    static char output[LONGEST_OUTPUT], errors[LONGEST_OUTPUT];
    char scratch[] = "/tmp/gpupool-test-XXXXXX";
    FILE *output_file = tmpfile(), *error_file = tmpfile();
    int status;
    pid_t child = output_file && error_file && mkdtemp(scratch) ? fork() : -1;

    if (child == 0) {
        dup2(fileno(output_file), STDOUT_FILENO);
        dup2(fileno(error_file), STDERR_FILENO);
        become_test(test, library, scratch);
    }
    if (child < 0 || waitpid(child, &status, 0) != child) {
        perror("can't start a test");
        exit(EXIT_FAILURE);
    }
    remove_tree(scratch);
    read_and_close(output_file, output);
    read_and_close(error_file, errors);

    const char *how = library ? "under the library" : "alone";
    if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED_STATUS) {
        printf("SKIP %s, %s: %s", test->name, how, errors);
        return SKIPPED;
    }
    const char *fault =
        *output ? "it wrote to standard output" : judge(test, library, status, errors);
    if (fault)
        printf("FAIL %s, %s: %s\n%s%s", test->name, how, fault, output, errors);
    return fault ? FAILED : PASSED;
}

static bool has_parts(const char *name, char **parts)
{
    while (*parts && strstr(name, *parts))
        parts++;
    return !*parts;
}

int main(int argc, char **argv)
{
    char library[PATH_MAX];
    int counts[OUTCOMES] = {0};

    if (argc == 3 && strcmp(argv[1], "--run") == 0)
        return run_named(argv[2]);

    bool alone = argc > 1 && strcmp(argv[1], "--alone") == 0;
    if (argc < 2 || (!alone && !realpath(argv[1], library))) {
        fprintf(stderr, "usage: %s PATH/TO/libgpupool.so|--alone [PART OF A TEST'S NAME]...\n",
                argv[0]);
        return 2;
    }

    setlinebuf(stdout);
    forget_settings();
    for (struct test *test = tests; test; test = test->next) {
        if (!has_parts(test->name, argv + 2))
            continue;
        if (!test->library_only)
            counts[run_once(test, NULL)]++;
        if (!alone)
            counts[run_once(test, library)]++;
    }
    printf("%s: %d passed, %d failed, %d skipped\n", program_invocation_short_name, counts[PASSED],
           counts[FAILED], counts[SKIPPED]);
    if (counts[FAILED])
        return EXIT_FAILURE;
    return counts[PASSED] + counts[SKIPPED] ? EXIT_SUCCESS : NO_SUCH_TEST_STATUS;
}
