/* Finds a way to see the tensors in PyTorch's cache, with its allocator left in place.
 *
 * The best is its tracker. The next is the call that it makes for its profiler at every allocation
 * and free, whether or not that is running, which has rounded sizes and no streams. With neither,
 * the trace has only the segments. */
#ifndef SHIM_TORCH_CACHE_H
#define SHIM_TORCH_CACHE_H

/* The code at `caller`, in libc10_cuda, is asking the driver for memory. No lock may be held. */
void pytorch_notice_segment(const void *caller);

#endif
