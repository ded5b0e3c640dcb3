/* The steps in which memory is reserved, and what a mapping allows. The figures of free memory are
 * the whole card's, so they need an idle one. */
#include <stdint.h>
#include <stdio.h>

#include "tests/probe/probe.h"

#define SIZE (64 * MIB)
#define VALUE 0x600df00d

static double mebibytes_taken_since(size_t free_before)
{
    return ((double)free_before - (double)free_bytes()) / MIB;
}

static double reserved_mebibytes(void)
{
    cuuint64_t bytes;

    must(cuMemPoolGetAttribute(default_pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return (double)bytes / MIB;
}

static void pool_step(const void *size)
{
    size_t before = free_bytes();
    CUdeviceptr first, second;

    must(cuMemAllocAsync(&first, *(const size_t *)size, NULL));
    printf("reserves %g MiB and takes %g", reserved_mebibytes(), mebibytes_taken_since(before));
    must(cuMemAllocAsync(&second, *(const size_t *)size, NULL));
    printf(", %g for two", reserved_mebibytes());
    must(cuMemFreeAsync(first, NULL));
    must(cuCtxSynchronize());
    printf(", %g after one is freed", reserved_mebibytes());
    must(cuMemFreeAsync(second, NULL));
    must(cuCtxSynchronize());
    printf(", %g after both", reserved_mebibytes());
}

static const char *what_is_at(CUdeviceptr address)
{
    uint32_t word = 0;
    CUresult result = cuMemcpyDtoH(&word, address, sizeof(word));

    return result ? name_of(result) : word == VALUE ? "the same bytes" : "other bytes";
}

enum afterwards {
    READ_SECOND,
    UNMAP_FIRST,
    UNMAP_BOTH,
};

/* The handle is released at once, so only the mappings keep its pages. */
static void two_mappings(const void *argument)
{
    enum afterwards afterwards = *(const enum afterwards *)argument;
    CUdeviceptr first = reserve(2 * SIZE), second = first + SIZE;
    size_t before = free_bytes();
    CUmemGenericAllocationHandle handle = map_new(first, SIZE);

    must(cuMemMap(second, SIZE, 0, handle, 0));
    must(grant_access(second, SIZE));
    must(cuMemRelease(handle));
    must(cuMemsetD32(first, VALUE, 1));
    must(cuCtxSynchronize());
    if (afterwards >= UNMAP_FIRST)
        must(cuMemUnmap(first, SIZE));
    if (afterwards == UNMAP_BOTH)
        must(cuMemUnmap(second, SIZE));
    printf("%g MiB taken", mebibytes_taken_since(before));
    if (afterwards != UNMAP_BOTH)
        printf(", and the second has %s", what_is_at(second));
}

/* As when a pool moves a freed block's pages while its last owner's work is still queued. */
static void remap_under_work(const void *unused)
{
    CUdeviceptr first = reserve(2 * SIZE), second = first + SIZE;
    CUmemGenericAllocationHandle handle = map_new(first, SIZE);
    CUstream busy = keep_busy();

    (void)unused;
    must(cuMemsetD32Async(first, VALUE, 1, busy));
    must(cuMemMap(second, SIZE, 0, handle, 0));
    must(grant_access(second, SIZE));
    printf("%s", cuStreamQuery(busy) == CUDA_SUCCESS ? "waits" : "doesn't wait");
    must(cuStreamSynchronize(busy));
    printf(", and the second then has %s", what_is_at(second));
}

static void map_part(const void *offset)
{
    CUmemGenericAllocationHandle handle;

    must(create(&handle, SIZE));
    printf("%s", name_of(cuMemMap(reserve(SIZE), SIZE / 2, *(const size_t *)offset, handle, 0)));
}

static void unmap_from_two(const void *size)
{
    CUdeviceptr range = reserve(2 * SIZE);

    map_new(range, SIZE);
    map_new(range + SIZE, SIZE);
    printf("%s", name_of(cuMemUnmap(range, *(const size_t *)size)));
}

void ask_about_memory(void)
{
    static const size_t sizes[] = {1, 3 * MIB, 20 * MIB, 33 * MIB, 257 * MIB};

    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        ask(pool_step, &sizes[i], "default pool: a block of %zu %s",
            sizes[i] < MIB ? sizes[i] : sizes[i] / MIB, sizes[i] < MIB ? "B" : "MiB");
    ask(two_mappings, &(enum afterwards){READ_SECOND}, "two mappings: of 64 MiB");
    ask(two_mappings, &(enum afterwards){UNMAP_FIRST}, "two mappings: after the first is unmapped");
    ask(two_mappings, &(enum afterwards){UNMAP_BOTH}, "two mappings: after both are unmapped");
    ask(remap_under_work, NULL, "two mappings: making the second while work awaits the first");
    ask(map_part, &(size_t){0}, "mapping: the first half of a handle");
    ask(map_part, &(size_t){SIZE / 2}, "mapping: the second half of a handle");
    ask(unmap_from_two, &(size_t){SIZE / 2}, "unmapping: half of a mapping");
    ask(unmap_from_two, &(size_t){2 * SIZE}, "unmapping: two neighbours in one call");
}
