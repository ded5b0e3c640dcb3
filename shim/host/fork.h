/* Keeps the host heap usable on both sides of a fork. */
#ifndef SHIM_HOST_FORK_H
#define SHIM_HOST_FORK_H

/* Registers the heap's fork handlers, unless that is done already. */
void host_watch_forks(void);

#endif
