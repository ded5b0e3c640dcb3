/* The ends of streams and contexts. The functions that the owner calls are in devices.h. */
#ifndef POOL_DEVICE_LIFETIME_H
#define POOL_DEVICE_LIFETIME_H

#include "base/lock.h"

/* While it is held, no context ends or revives. Taken before any gate. */
extern struct lock lifetime_lock;

void lifetime_forget_all(void);

#endif
