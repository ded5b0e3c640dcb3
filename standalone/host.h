/* The host heap, for the API alone: malloc stays the program's. */
#ifndef STANDALONE_HOST_H
#define STANDALONE_HOST_H

void host_start(void);

#endif
