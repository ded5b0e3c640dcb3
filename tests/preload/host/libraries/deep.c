/* For loading with RTLD_DEEPBIND. It trades blocks with the C library and with the program. */
#include <stdlib.h>
#include <string.h>

void *deep_allocate(size_t size);
void deep_free(void *block);

__attribute__((constructor)) static void trade_with_libc(void)
{
    free(realloc(strdup("before dlopen has returned"), 1000));
}

void *deep_allocate(size_t size)
{
    return malloc(size);
}

void deep_free(void *block)
{
    free(block);
}
