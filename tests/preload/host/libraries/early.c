#include "tests/preload/host/libraries/early.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define TOO_LARGE_FOR_A_CACHE 200000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *block;
static bool has_stopped;

static void allocate(void)
{
    if (!has_stopped)
        free(malloc(TOO_LARGE_FOR_A_CACHE));
}

static void lock_and_allocate(void)
{
    pthread_mutex_lock(&lock);
    allocate();
}

static void allocate_and_unlock(void)
{
    allocate();
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(lock_and_allocate, allocate_and_unlock, allocate_and_unlock);
    block = strdup("early");
}

char *early_block(void)
{
    return block;
}

void early_allocate_under_lock(void)
{
    lock_and_allocate();
    allocate_and_unlock();
}

void early_stop_allocating(void)
{
    has_stopped = true;
}
