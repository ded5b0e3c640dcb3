#include "sim/driver/object.h"

#include <sys/mman.h>

#define TABLE_BYTES ((size_t)256 << 20)

/* LeakSanitizer looks for pointers in no mapping unless it is told to. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

static void note_growth(const struct object_table *table)
{
    size_t size = (size_t)(table->end - table->start);

    if (size > table->object_size)
        __lsan_unregister_root_region(table->start, size - table->object_size);
    __lsan_register_root_region(table->start, size);
}
#else
#define note_growth(table) ((void)0)
#endif

static struct object *extend(struct object_table *table)
{
    if (!table->start) {
        table->start = mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        insist(table->start != MAP_FAILED, "a table of handles");
        table->end = table->start;
    }
    struct object *object = (struct object *)table->end;
    table->end += table->object_size;
    insist(table->end <= table->start + TABLE_BYTES, "room for another handle");
    note_growth(table);
    return object;
}

void *object_create(struct object_table *table, struct context *context)
{
    struct object *object = table->dead ? table->dead : extend(table);
    table->dead = object->next_dead;
    memset(object, 0, table->object_size);
    *object = (struct object){.live = true, .context = context};
    return object;
}

void object_destroy(struct object_table *table, void *object)
{
    struct object *header = object;
    header->live = false;
    header->next_dead = table->dead;
    table->dead = header;
}

void *object_find(const struct object_table *table, const void *handle)
{
    size_t offset = as_address(handle) - as_address(table->start);
    if (offset >= (size_t)(table->end - table->start) || offset % table->object_size != 0)
        return NULL;
    struct object *object = (struct object *)(table->start + offset);
    if (object->live)
        return object;
    violation("use of a dead handle", as_address(handle));
    return NULL;
}

void *object_next(const struct object_table *table, const void *previous)
{
    char *next = previous ? (char *)previous + table->object_size : table->start;
    for (; next != table->end; next += table->object_size)
        if (((struct object *)next)->live)
            return next;
    return NULL;
}
