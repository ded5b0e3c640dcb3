/* The way into the driver: its life cycle, call counts, injected failures and symbol lookup. */
#include "sim/driver/entry.h"

#include "sim/driver/settings.h"
#include "sim/driver/thread.h"
#include "sim/driver/timeline.h"
#include "sim/driver/window.h"
#include "sim/gpusim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#define FIRST_PER_THREAD_VERSION 7000
#define MAX_FAULTS 32
#define MAX_NAME 64

enum phase {
    UNINITIALIZED,
    READY,
    FORKED,
    SHUT_DOWN
};

struct fault {
    char base_name[MAX_NAME]; /* Empty for any call. */
    uint64_t countdown;
    CUresult error;
};

/* The linker gathers the rows. */
extern struct entry *first_entry[] __asm__("__start_gpusim_entries");
extern struct entry *end_of_entries[] __asm__("__stop_gpusim_entries");

static _Atomic enum phase phase;
static struct fault faults[MAX_FAULTS];
static _Atomic size_t fault_count;
static _Atomic unsigned dawdling_period;

static void remove_fault(size_t index)
{
    faults[index] = faults[--fault_count];
}

static CUresult injected_failure(const struct entry *entry)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = fault_count; i-- > 0;) {
        struct fault *fault = &faults[i];
        bool matches = !fault->base_name[0] || strcmp(fault->base_name, entry->base_name) == 0;
        if (matches && fault->countdown == UINT64_MAX) {
            result = fault->error;
        } else if (matches && --fault->countdown == 0) {
            result = fault->error;
            remove_fault(i);
        }
    }
    return result;
}

void gpusim_dawdle(unsigned period)
{
    dawdling_period = period;
}

/* May unlock. */
static void dawdle(void)
{
    unsigned period = dawdling_period;
    if (period && random_below(period) == 0) {
        driver_unlock();
        nanosleep(&(struct timespec){.tv_nsec = 1}, NULL);
        driver_lock();
    }
}

CUresult entry_enter(struct entry *entry)
{
    driver_lock();
    dawdle();
    entry->calls++;
    TRY(injected_failure(entry));
    if (entry->flags & ENTRY_ANY_TIME)
        return CUDA_SUCCESS;
    if (phase != READY)
        return phase == SHUT_DOWN ? CUDA_ERROR_DEINITIALIZED : CUDA_ERROR_NOT_INITIALIZED;
    return thread_enter(entry->flags & ENTRY_PER_THREAD);
}

CUresult entry_leave(CUresult result)
{
    if (phase == READY)
        timeline_relieve();
    driver_unlock();
    return result;
}

bool entry_is_unhindered(void)
{
    return phase == READY && fault_count == 0;
}

static void after_fork_in_child(void)
{
    driver_reset_lock();
    if (phase == READY)
        phase = FORKED;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static CUresult initialize(unsigned flags)
{
    if (phase == FORKED)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (phase == SHUT_DOWN)
        return CUDA_ERROR_DEINITIALIZED;
    TRY(require(flags == 0));
    if (phase == READY)
        return CUDA_SUCCESS;

    TRY(settings_read());
    if (settings.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    TRY(window_open());
    phase = READY;
    return CUDA_SUCCESS;
}

/* Of two variants that a lookup admits, the newer wins, and then the per-thread one. */
static int rank(const struct entry *entry)
{
    return 2 * entry->version + (entry->flags & ENTRY_PER_THREAD ? 1 : 0);
}

static CUresult look_up(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status)
{
    int driver_version;
    TRY(settings_driver_version(&driver_version));
    TRY(require(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
    bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM &&
                      version >= FIRST_PER_THREAD_VERSION;

    const struct entry *best = NULL;
    CUdriverProcAddressQueryResult miss = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (struct entry **row = first_entry; row < end_of_entries; row++) {
        const struct entry *entry = *row;
        if (entry->version > driver_version || strcmp(entry->base_name, name) != 0)
            continue;
        miss = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        bool admitted =
            entry->version <= version && (per_thread || !(entry->flags & ENTRY_PER_THREAD));
        if (admitted && (!best || rank(entry) > rank(best)))
            best = entry;
    }
    *function = best ? (void *)best->function : NULL;
    if (status)
        *status = best ? CU_GET_PROC_ADDRESS_SUCCESS : miss;
    return CUDA_SUCCESS;
}

/* The first variant has no status, and reports a miss as an error. */
static CUresult look_up_or_fail(const char *name, void **function, int version, cuuint64_t flags)
{
    TRY(look_up(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

uint64_t gpusim_calls(const char *base_name)
{
    driver_lock();
    uint64_t calls = 0;
    for (struct entry **row = first_entry; row < end_of_entries; row++)
        if (!base_name || strcmp((*row)->base_name, base_name) == 0)
            calls += (*row)->calls;
    if (!base_name || strcmp(base_name, "cuCtxGetCurrent") == 0)
        calls += thread_unlocked_calls();
    driver_unlock();
    return calls;
}

void gpusim_fail_named(const char *base_name, uint64_t nth, CUresult error)
{
    struct fault fault = {.countdown = nth, .error = error};
    snprintf(fault.base_name, sizeof fault.base_name, "%s", base_name ? base_name : "");

    driver_lock();
    for (size_t i = fault_count; i-- > 0;)
        if (strcmp(faults[i].base_name, fault.base_name) == 0)
            remove_fault(i);
    if (nth != 0) {
        insist(fault_count < MAX_FAULTS, "room for another armed failure");
        faults[fault_count++] = fault;
    }
    driver_unlock();
}

void gpusim_fail_call(uint64_t nth, CUresult error)
{
    gpusim_fail_named(NULL, nth, error);
}

int gpusim_failure_pending(void)
{
    return fault_count != 0;
}

void gpusim_shut_down(void)
{
    phase = SHUT_DOWN;
}

/* clang-format off */
EXPORT_ANY_TIME(cuInit, , 2000, initialize(flags), unsigned flags)
EXPORT_ANY_TIME(cuDriverGetVersion, , 2020, settings_driver_version(version), int *version)
EXPORT_ANY_TIME(cuGetProcAddress, , 11030, look_up_or_fail(name, function, version, flags),
    const char *name, void **function, int version, cuuint64_t flags)
EXPORT_ANY_TIME(cuGetProcAddress, _v2, 12000, look_up(name, function, version, flags, status),
    const char *name, void **function, int version, cuuint64_t flags,
    CUdriverProcAddressQueryResult *status)
