/* Objects that take device memory without showing its address: arrays, modules, libraries and
 * executable graphs. They matter to an allocator because they can run out of memory. */
#ifndef GPUSIM_CONSUMER_H
#define GPUSIM_CONSUMER_H

#include "sim/driver/object.h"

/* The first member of such an object. */
struct consumer {
    struct object object;
    CUdevice device;
    size_t bytes;
};

struct consumer_type {
    struct object_table table;
    void (*finish)(struct consumer *); /* Optional: frees what else the object has. */
    struct consumer_type *next;        /* Among the types that have had an object. */
};

/* A zeroed object of the current context, which pays `bytes` in whole pages. */
CUresult consumer_create(struct consumer_type *type, size_t bytes, struct consumer **consumer);
CUresult consumer_destroy(struct consumer_type *type, void *handle);
void consumers_end_context(const struct context *context);

#endif
