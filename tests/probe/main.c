/* Usage: probe behaviour|costs [PART OF A QUESTION]
 *
 * An answer about behaviour has no time and no address in it, so two drivers' can be diffed. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/probe/probe.h"

#define TIMEOUT_MILLISECONDS 15000

static const char *wanted = "";

const char *name_of(CUresult result)
{
    const char *name = NULL;

    if (result == CUDA_SUCCESS)
        return "ok";
    cuGetErrorName(result, &name);
    return name ? name + strlen("CUDA_ERROR_") : "an unknown error";
}

void require_success(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return;
    printf("[not asked: %.*s gave %s]", (int)strcspn(call, "("), call, name_of(result));
    _exit(EXIT_SUCCESS);
}

/* Work may still be queued at the end, so the driver's own handlers are not run. */
static _Noreturn void answer_and_exit(void (*answer)(const void *), const void *argument)
{
    CUcontext context;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxSetCurrent(context));
    answer(argument);
    _exit(EXIT_SUCCESS);
}

/* A process that is stuck in the kernel's driver outlives SIGKILL, so it is not waited for. */
static void await(pid_t child)
{
    int status;

    for (int waited = 0; waitpid(child, &status, WNOHANG) != child; waited++) {
        if (waited == TIMEOUT_MILLISECONDS) {
            kill(child, SIGKILL);
            printf("[hangs]");
            return;
        }
        usleep(1000);
    }
    if (WIFSIGNALED(status))
        printf("[%s]", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        printf("[exits with %d]", WEXITSTATUS(status));
}

void ask(void (*answer)(const void *), const void *argument, const char *question, ...)
{
    char text[256];
    va_list arguments;

    va_start(arguments, question);
    vsnprintf(text, sizeof(text), question, arguments);
    va_end(arguments);
    if (!strstr(text, wanted))
        return;

    printf("%s: ", text);
    pid_t child = fork();
    if (child < 0) {
        perror("fork");
        exit(EXIT_FAILURE);
    }
    if (child == 0)
        answer_and_exit(answer, argument);
    await(child);
    putchar('\n');
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    if (argc == 3)
        wanted = argv[2];
    if (argc > 1 && argc <= 3 && strcmp(argv[1], "behaviour") == 0) {
        ask_about_memory();
        ask_about_calls();
        ask_about_contexts();
    } else if (argc > 1 && argc <= 3 && strcmp(argv[1], "costs") == 0) {
        ask_about_costs();
    } else {
        fprintf(stderr, "usage: %s behaviour|costs [PART OF A QUESTION]\n", argv[0]);
        return 2;
    }
    return EXIT_SUCCESS;
}
