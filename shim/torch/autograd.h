/* PyTorch runs the backward pass on threads of its own, which have no Python frames. So each graph
 * task is noted with the stack that started it, and each thread with the node that it is running.
 */
#ifndef SHIM_TORCH_AUTOGRAD_H
#define SHIM_TORCH_AUTOGRAD_H

#include <stdint.h>

/* Until this is called, nothing is noted. */
void autograd_start(void);

/* The site of a tensor that the code at `caller` is allocating, in a backward pass or not. */
uint32_t autograd_site(const void *caller);

#endif
