/* Graphs, which are lists of captured work, and the memory that their nodes allocate.
 *
 * A node's address is fixed when it is captured. The device pays at upload or launch, and gets
 * the pages back only from cuDeviceGraphMemTrim. */
#ifndef GPUSIM_GRAPH_H
#define GPUSIM_GRAPH_H

#include "sim/driver/stream.h"

CUgraph graph_new(void);
bool graph_exists(CUgraph handle);
CUresult graph_destroy(CUgraph handle);
void graph_append(CUgraph handle, const struct work *work);

/* Adds an allocation node to the capture of `stream`. */
CUresult graph_memory_allocate(CUdeviceptr *address, size_t size, CUdevice device,
                               struct stream *stream);

/* Frees a node's allocation: by a node if `stream` is capturing, and at once if it is NULL. */
CUresult graph_memory_free(struct allocation *allocation, struct stream *stream);

/* Reserves the most that the list of `nodes` has allocated at any one time. */
CUresult graph_memory_reserve(const struct work *nodes);

/* Accounts for a launch of `nodes`, or refuses one that would allocate or free twice. */
CUresult graph_memory_launch(const struct work *nodes, bool free_first);

#endif
