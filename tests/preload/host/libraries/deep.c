/* For loading with RTLD_DEEPBIND. It trades blocks with the C library and with the program. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

void *deep_allocate(size_t size);
void deep_free(void *block);
void *deep_value_of_new_key(void);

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

void *deep_value_of_new_key(void)
{
    pthread_key_t key;

    return pthread_key_create(&key, NULL) == 0 ? pthread_getspecific(key) : "no key";
}
