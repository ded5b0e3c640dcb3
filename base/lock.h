/* Locks that are safe inside malloc: all zeroes is unlocked, and they neither allocate nor change
 * errno. A forked child resets one by zeroing it. */
#ifndef BASE_LOCK_H
#define BASE_LOCK_H

#include <stdbool.h>

#include "base/compiler.h"

enum lock_state {
    LOCK_FREE,
    LOCK_HELD,
    LOCK_CONTENDED,
};

/* A mutex that spins briefly, then sleeps. Not recursive. */
struct lock {
    uint32_t state;
};

/* How many times this thread is inside the host heap, or holds a lock that the heap may need. A
 * wrapper of the C library may allocate meanwhile, and that call must stay out of the heap. The
 * Makefile sets MALLOC_TAKES_LOCKS for the code outside the heap that has such locks. */
extern __thread unsigned heap_entries;

#ifdef MALLOC_TAKES_LOCKS
#define count_lock(change) (heap_entries += (change), __atomic_signal_fence(__ATOMIC_SEQ_CST))
#else
#define count_lock(change) ((void)0)
#endif

void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

static inline bool lock_try(struct lock *lock)
{
    uint32_t expected = LOCK_FREE;

    if (!__atomic_compare_exchange_n(&lock->state, &expected, LOCK_HELD, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        return false;
    count_lock(1);
    return true;
}

static inline void lock_acquire(struct lock *lock)
{
    if (unlikely(!lock_try(lock))) {
        count_lock(1);
        lock_wait(lock);
    }
}

static inline void lock_release(struct lock *lock)
{
    if (unlikely(__atomic_exchange_n(&lock->state, LOCK_FREE, __ATOMIC_RELEASE) == LOCK_CONTENDED))
        lock_wake(lock);
    count_lock(-1);
}

/* For assertions: true if any thread holds it. */
static inline bool lock_is_held(const struct lock *lock)
{
    return load_relaxed(&lock->state) != LOCK_FREE;
}

/* A gate lets any number of threads in, or is closed by one. A thread that waits to close it holds
 * nobody up, so a thread that is inside may enter again. */
struct gate {
    uint32_t state;
};

void gate_enter(struct gate *gate);
void gate_leave(struct gate *gate);

/* Waits until the gate is open, and stays outside. It may have closed again by the return. */
static inline void gate_await_open(struct gate *gate)
{
    gate_enter(gate);
    gate_leave(gate);
}

/* Waits until nobody is inside, and keeps everybody out until gate_open. */
void gate_close(struct gate *gate);
void gate_open(struct gate *gate);

/* As gate_open and gate_enter, with no moment between them for another to close it. */
void gate_open_and_stay(struct gate *gate);

#endif
