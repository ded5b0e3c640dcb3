/* The ends of streams and contexts. The functions that the owner calls are in devices.h. */
#ifndef POOL_DEVICE_LIFETIME_H
#define POOL_DEVICE_LIFETIME_H

void lifetime_forget_all(void);

#endif
