/* Objects behind handles.
 *
 * A handle is the object's address in the table of its type. Tables never move or shrink, so any
 * handle can be checked safely, and the handle that died last is the next one given out. */
#ifndef GPUSIM_OBJECT_H
#define GPUSIM_OBJECT_H

#include "sim/driver/common.h"

struct context;

/* The first member of every object. */
struct object {
    bool live;
    struct context *context; /* The owner, if there is one. */
    struct object *next_dead;
};

struct object_table {
    size_t object_size;
    char *start;
    char *end;
    struct object *dead;
};

/* A zeroed, live object; never NULL. */
void *object_create(struct object_table *table, struct context *context);

/* Kills the handle. The object's fields stay readable until it is given out again. */
void object_destroy(struct object_table *table, void *object);

/* The live object behind `handle`, or NULL. A dead handle is a violation. */
void *object_find(const struct object_table *table, const void *handle);

/* The live object after `previous`, which may have been destroyed, or the first after NULL. */
void *object_next(const struct object_table *table, const void *previous);

#define FOR_EACH_OBJECT(type, name, table) \
    for (struct type *name = object_next(table, NULL); name; (name) = object_next(table, name))

#endif
