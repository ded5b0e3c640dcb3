/* The host heap's upstream. Everything goes through libc's own functions, because MPI and UCX hook
 * them to keep their RDMA registrations true. Nothing here changes errno. */
#ifndef POOL_HOST_KERNEL_H
#define POOL_HOST_KERNEL_H

#include "base/arch.h"
#include "base/size.h"

/* Maps zeroed pages, which cost nothing until touched: at `address`, or on any huge page's
 * boundary. They return the address, or 0. */
uintptr_t kernel_map_at(uintptr_t address, size_t size);
uintptr_t kernel_map(size_t size);
void kernel_unmap(uintptr_t address, size_t size);

void kernel_use_huge_pages(uintptr_t address, size_t size, bool is_wanted);

/* Gives pages back, so that they read as zero. False if some are locked, and so may not. */
bool kernel_discard(uintptr_t address, size_t size);

/* Makes whole pages read as zero, without bringing in long stretches that aren't resident. */
void kernel_zero(uintptr_t address, size_t size);

/* Whether a forked child gets zeroes here, in place of a copy. False if the kernel refuses. */
bool kernel_wipe_on_fork(uintptr_t address, size_t size, bool is_wanted);

/* Lengthens a mapping where it lies. */
bool kernel_extend(uintptr_t address, size_t size, size_t new_size);

/* Replaces the `new_size` bytes at `target` with the mapping at `source`, lengthened. */
bool kernel_move(uintptr_t source, size_t size, uintptr_t target, size_t new_size);

/* As kernel_move, but `source` stays mapped. After a failure of either, the source has its
 * contents, and the caller must forget the target. */
bool kernel_move_pages(uintptr_t source, size_t size, uintptr_t target, size_t new_size);

/* True under `ulimit -v` or `ulimit -d`, which count untouched pages too. */
bool kernel_limits_addresses(void);

#endif
