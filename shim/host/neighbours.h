/* What the other libraries in the process mean for the heap. */
#ifndef SHIM_HOST_NEIGHBOURS_H
#define SHIM_HOST_NEIGHBOURS_H

#include <stdbool.h>

/* True if the allocator behind us could be handed one of our blocks by a way that we don't see. */
bool neighbours_need_malloc(void);

/* True if an allocator in front of us serves malloc. This calls it. */
bool neighbours_have_malloc(void);

/* Says why the heap is not serving, after either of those. */
void neighbours_explain(bool is_in_front);

/* Looks for libraries that wrap the system calls that we make, and is true if there are any. Such
 * a wrapper may hold a lock while it allocates, so the heap must not call it back. */
bool neighbours_find_wrappers(void);
bool neighbours_is_wrapper(const void *caller);

#endif
