/* Start-up, fork and exit. None of them calls the driver, which may not be there, or be gone. */
#include <pthread.h>

#include "process/explain.h"
#include "process/libraries.h"
#include "trace/recorder.h"

static void after_fork_in_child(void)
{
    devices_forget();
    explain_after_fork_in_child();
}

__attribute__((constructor)) static void start_up(void)
{
    process_options();
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

__attribute__((destructor)) static void shut_down(void)
{
    explain_at_exit();
    if (loaded_transport)
        message(LOG_SUMMARY, "cudaMalloc was not pooled once %s's CUDA support had been loaded",
                loaded_transport);
    trace_at_exit();
}
