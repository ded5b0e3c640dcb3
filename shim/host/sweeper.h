/* A thread that gives idle pages back while the program makes no calls. A second thread makes
 * unshare fail and Python warn at a fork, so it exists only while much is idle, and never across a
 * fork. */
#ifndef SHIM_HOST_SWEEPER_H
#define SHIM_HOST_SWEEPER_H

/* Starts it if it is needed. Called after a free, with the address that the free returns to. */
void sweeper_consider(const void *caller);

/* The first ends the thread, and the second lets a later free start it again. */
void sweeper_before_fork(void);
void sweeper_after_fork(void);

#endif
