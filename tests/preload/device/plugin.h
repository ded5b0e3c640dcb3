/* A library that is linked to the shared runtime, as a framework's are. */
#ifndef TESTS_PRELOAD_DEVICE_PLUGIN_H
#define TESTS_PRELOAD_DEVICE_PLUGIN_H

#include <stddef.h>

/* Each returns the runtime's code. The async ones use the legacy stream. */
struct plugin {
    int (*allocate)(void **pointer, size_t size);
    int (*free)(void *pointer);
    int (*allocate_async)(void **pointer, size_t size);
    int (*free_async)(void *pointer);
    int (*last_error)(void);
    void *(*bound_allocator)(void); /* what its calls to cudaMalloc reach */
    int (*allocate_pinned)(void **pointer, size_t size);
};

extern const struct plugin plugin;

#endif
