/* Another allocator to preload. It never reuses memory, and aborts on a block that isn't its own.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define HEADER 16

void *rival_allocate(size_t size);
int rival_frees;

static _Alignas(HEADER) char memory[16 << 20];
static size_t used;

void *rival_allocate(size_t size)
{
    size_t step = HEADER + (size + HEADER - 1) / HEADER * HEADER;
    size_t offset = __atomic_fetch_add(&used, step, __ATOMIC_RELAXED);

    if (offset + step > sizeof(memory))
        abort();
    memcpy(memory + offset, &size, sizeof(size));
    return memory + offset + HEADER;
}

size_t malloc_usable_size(void *block)
{
    size_t size;

    if ((char *)block < memory || (char *)block >= memory + sizeof(memory))
        abort();
    memcpy(&size, (char *)block - HEADER, sizeof(size));
    return size;
}

void *malloc(size_t size)
{
    return rival_allocate(size);
}

void *calloc(size_t count, size_t size)
{
    return rival_allocate(count * size);
}

void free(void *block)
{
    if (block) {
        malloc_usable_size(block);
        __atomic_add_fetch(&rival_frees, 1, __ATOMIC_RELAXED);
    }
}

void *realloc(void *block, size_t size)
{
    size_t old_size = block ? malloc_usable_size(block) : 0;
    void *moved = rival_allocate(size);

    if (block)
        memcpy(moved, block, old_size < size ? old_size : size);
    free(block);
    return moved;
}
