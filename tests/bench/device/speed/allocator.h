/* What replay.c needs of an allocator. RMM's comes from a library of its own, which may be missing.
 */
#ifndef BENCH_ALLOCATOR_H
#define BENCH_ALLOCATOR_H

#include <cuda.h>

/* Both return 0 on success. */
struct allocator {
    int (*allocate)(CUdeviceptr *block, size_t size, CUstream stream);
    int (*free)(CUdeviceptr block, size_t size, CUstream stream);
};

#endif
