/* How long the memory of the program's own cuMemCreate lasts. Its calls are in devices.h. */
#ifndef POOL_DEVICE_MAPPINGS_H
#define POOL_DEVICE_MAPPINGS_H

void mappings_forget_all(void);

#endif
