/* Keeps the host heap usable on both sides of a fork. */
#ifndef SHIM_HOST_FORK_H
#define SHIM_HOST_FORK_H

#include <stdbool.h>

/* Registers the heap's fork handlers, unless that is done already. */
void host_watch_forks(void);

/* A signal handler may fork while its thread holds a lock of the heap. Every way in says
 * INSIDE_HEAP, which lasts to the end of its scope, and such a fork leaves the heap alone. */
#define INSIDE_HEAP __attribute__((cleanup(leave_heap), unused)) const bool entry = enter_heap()

extern __thread unsigned heap_entries;

static inline bool enter_heap(void)
{
    heap_entries++;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return true;
}

static inline void leave_heap(const bool *entry)
{
    (void)entry;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    heap_entries--;
}

#endif
