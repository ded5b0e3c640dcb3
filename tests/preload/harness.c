#include "tests/preload/harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/size.h"
#include "tests/remove_tree.h"

#define TIMEOUT_SECONDS 120
#define MOST_JOBS 64
#define SKIPPED_STATUS 77
#define EXCLUSIVE_STATUS 78
#define NO_SUCH_TEST_STATUS 3 /* for each.sh */
#define LONGEST_OUTPUT 16384
#define SCRATCH_TEMPLATE "/tmp/gpupool-test-XXXXXX"

enum outcome {
    PASSED,
    FAILED,
    SKIPPED,
    NOT_RUN, /* so far */
    OUTCOMES,
};

/* One test, alone or under the library. */
struct run {
    const struct test *test;
    const char *library;
    enum outcome outcome;

    /* While it runs. The process leads a group, which ends with it. */
    pid_t process;
    double deadline;
    FILE *output, *errors;
    char scratch[sizeof(SCRATCH_TEMPLATE)];
};

static struct test *tests, **end_of_tests = &tests;
static size_t test_count;

void harness_register(struct test *test)
{
    *end_of_tests = test;
    end_of_tests = &test->next;
    test_count++;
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

void needs_whole_device(void)
{
    if (getenv("TEST_SHARES_DEVICE"))
        _exit(EXCLUSIVE_STATUS);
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
    /* The pool then reads the device's free memory, and takes much of it. */
    if (under_library() && getenv("GPUPOOL_FRACTION"))
        needs_whole_device();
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

static _Noreturn void become_test(const struct run *run, bool is_sharing)
{
    char program[PATH_MAX] = "";
    sigset_t none;

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    dup2(fileno(run->output), STDOUT_FILENO);
    dup2(fileno(run->errors), STDERR_FILENO);
    if (run->library) {
        setenv("LD_PRELOAD", run->library, 1);
        setenv("TEST_UNDER_LIBRARY", "1", 1);
    }
    if (is_sharing)
        setenv("TEST_SHARES_DEVICE", "1", 1);
    setenv("TEST_SCRATCH", run->scratch, 1);
    setenv("TMPDIR", run->scratch, 1);
    apply_settings(getenv("TEST_SETTINGS"), run->scratch);
    apply_settings(run->test->environment, run->scratch);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    if (readlink("/proc/self/exe", program, sizeof(program) - 1) > 0)
        execl(program, program, "--run", run->test->name, (char *)NULL);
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
        return strsignal(WTERMSIG(status));
    if (WIFEXITED(status) && (signal || WEXITSTATUS(status)))
        return signal ? "it should have been ended by a signal" : "a check failed";
    if (!says)
        return *errors ? "it wrote to standard error" : NULL;
    if (!strstr(errors, says))
        return "the expected message is missing";
    return test->lines && count_lines(errors) != test->lines ? "wrong number of lines" : NULL;
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int setting(const char *name, int otherwise, int most)
{
    const char *text = getenv(name);
    char *end;

    if (!text || !*text)
        return otherwise;

    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > most) {
        fprintf(stderr, "%s takes a whole number from 1 to %d, not %s\n", name, most, text);
        exit(2);
    }
    return (int)number;
}

static void start(struct run *run, bool is_sharing)
{
    run->deadline = now() + setting("TEST_TIMEOUT", TIMEOUT_SECONDS, INT_MAX);
    run->output = tmpfile();
    run->errors = tmpfile();
    memcpy(run->scratch, SCRATCH_TEMPLATE, sizeof(run->scratch));
    run->process = run->output && run->errors && mkdtemp(run->scratch) ? fork() : -1;
    if (run->process == 0)
        become_test(run, is_sharing);
    if (run->process < 0) {
        perror("can't start a test");
        exit(EXIT_FAILURE);
    }
}

/* `status` is NULL for a run that timed out. */
static enum outcome conclude(struct run *run, const int *status, bool is_sharing)
{
    static char output[LONGEST_OUTPUT], errors[LONGEST_OUTPUT];
    const char *name = run->test->name, *how = run->library ? "under the library" : "alone";
    int exit_status = status && WIFEXITED(*status) ? WEXITSTATUS(*status) : -1;

    remove_tree(run->scratch);
    read_and_close(run->output, output);
    read_and_close(run->errors, errors);
    if (is_sharing && exit_status == EXCLUSIVE_STATUS)
        return NOT_RUN;
    if (exit_status == SKIPPED_STATUS) {
        printf("SKIP %s, %s: %s", name, how, errors);
        return SKIPPED;
    }

    const char *fault = !status   ? "timed out"
                        : *output ? "it wrote to standard output"
                                  : judge(run->test, run->library, *status, errors);
    if (fault)
        printf("FAIL %s, %s: %s\n%s%s", name, how, fault, output, errors);
    return fault ? FAILED : PASSED;
}

/* A process that is stuck in the kernel's driver outlives SIGKILL, so one that is late is not
 * waited for. One that has ended is reaped after the kill, so that its group's number is its own.
 */
static bool try_to_finish(struct run *run, bool is_sharing)
{
    siginfo_t ended = {0};
    int status = 0;

    waitid(P_PID, (id_t)run->process, &ended, WEXITED | WNOHANG | WNOWAIT);
    if (!ended.si_pid && (run->test->untimed || now() < run->deadline))
        return false;
    kill(-run->process, SIGKILL);
    if (ended.si_pid)
        waitpid(run->process, &status, 0);
    run->outcome = conclude(run, ended.si_pid ? &status : NULL, is_sharing);
    return true;
}

/* Goes once through those that have not run, `jobs` at a time, and starts none after `deadline`. */
static void run_all(struct run *runs, size_t count, int jobs, double deadline)
{
    struct run *next = runs, *active[MOST_JOBS];
    int busy = 0;
    sigset_t child_ended;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);
    for (;;) {
        for (; busy < jobs && next < runs + count && now() < deadline; next++) {
            if (next->outcome == NOT_RUN) {
                start(next, jobs > 1);
                active[busy++] = next;
            }
        }
        if (!busy)
            return;
        sigtimedwait(&child_ended, NULL, &(struct timespec){.tv_nsec = 100000000});
        for (int i = busy - 1; i >= 0; i--)
            if (try_to_finish(active[i], jobs > 1))
                active[i] = active[--busy];
    }
}

static int summarise(const struct run *runs, size_t count)
{
    int counts[OUTCOMES] = {0};

    for (size_t i = 0; i < count; i++)
        counts[runs[i].outcome]++;
    printf("%s: %d passed, %d failed, %d skipped", program_invocation_short_name, counts[PASSED],
           counts[FAILED], counts[SKIPPED]);
    if (counts[NOT_RUN])
        printf(", %d not run for lack of time", counts[NOT_RUN]);
    putchar('\n');
    if (counts[FAILED] || counts[NOT_RUN])
        return EXIT_FAILURE;
    return count ? EXIT_SUCCESS : NO_SUCH_TEST_STATUS;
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

    if (argc == 3 && strcmp(argv[1], "--run") == 0)
        return run_named(argv[2]);

    bool alone = argc > 1 && strcmp(argv[1], "--alone") == 0;
    if (argc < 2 || (!alone && !realpath(argv[1], library))) {
        fprintf(stderr, "usage: %s PATH/TO/libgpupool.so|--alone [PART OF A TEST'S NAME]...\n",
                argv[0]);
        return 2;
    }

    int jobs = setting("TEST_JOBS", 1, MOST_JOBS);
    double deadline = now() + setting("TEST_SECONDS", INT_MAX, INT_MAX);
    struct run *runs = calloc(2 * test_count + 1, sizeof(*runs));
    size_t count = 0;

    expect(runs);
    for (struct test *test = tests; test; test = test->next) {
        if (!has_parts(test->name, argv + 2))
            continue;
        if (!test->library_only)
            runs[count++] = (struct run){.test = test, .outcome = NOT_RUN};
        if (!alone)
            runs[count++] = (struct run){.test = test, .library = library, .outcome = NOT_RUN};
    }

    setlinebuf(stdout);
    forget_settings();
    signal(SIGCHLD, SIG_DFL);
    run_all(runs, count, jobs, deadline);
    run_all(runs, count, 1, deadline); /* those that need the whole device */

    int status = summarise(runs, count);
    free(runs);
    return status;
}
