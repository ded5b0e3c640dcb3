/* Allocates as a GPU driver does for itself. It is built under several names. */
#include <stdlib.h>

int driver_allocates(size_t size);

int driver_allocates(size_t size)
{
    void *blocks[] = {malloc(size), calloc(1, size), aligned_alloc(4096, size), malloc(1)};
    void *grown = blocks[3] ? realloc(blocks[3], size) : NULL;
    int granted = !!blocks[0] + !!blocks[1] + !!blocks[2] + !!grown;

    free(blocks[0]);
    free(blocks[1]);
    free(blocks[2]);
    free(grown ? grown : blocks[3]);
    return granted;
}
