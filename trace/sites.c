#include "trace/sites.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/object.h"
#include "trace/build_id.h"

#define FNV_OFFSET UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static uintptr_t hash_text(const char *text)
{
    uint64_t hash = FNV_OFFSET;

    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * FNV_PRIME;
    return hash | 1;
}

static uint32_t add_text(struct sites *sites, struct store *store, const char *text)
{
    uintptr_t hash = hash_text(text);
    uint32_t index = (uint32_t)(uintptr_t)map_get(&sites->texts, hash);
    size_t length = strlen(text);

    if (!length || (index && strcmp(table_at(&sites->text, index, TEXT_RECORD_SIZE), text) == 0))
        return index;
    if (!table_add(&sites->text, store, (uint32_t)(length / TEXT_RECORD_SIZE + 1), &index))
        return 0;
    memcpy(table_at(&sites->text, index, TEXT_RECORD_SIZE), text, length + 1);
    map_put(&sites->texts, hash, (void *)(uintptr_t)index);
    return index;
}

static uint32_t add_path(struct sites *sites, struct store *store, const char *path)
{
    char program[PATH_MAX];

    if (!path || *path)
        return path ? add_text(sites, store, path) : 0;

    ssize_t length = readlink("/proc/self/exe", program, sizeof(program) - 1);
    program[length < 0 ? 0 : length] = '\0';
    return add_text(sites, store, program);
}

/* Index 0 stands for unknown, so its record stays empty. */
static bool start_table(struct table *table, struct store *store, enum table_type type,
                        uint32_t record_size)
{
    uint32_t unknown;

    table->shape.table = type;
    table->shape.record_size = record_size;
    return table->count || table_add(table, store, 1, &unknown);
}

static uint32_t add_frame(struct sites *sites, struct store *store, const struct object *object)
{
    struct build_id build_id = {""};
    uint32_t site;

    if (!start_table(&sites->text, store, TABLE_TEXT, TEXT_RECORD_SIZE) ||
        !start_table(&sites->frames, store, TABLE_SITES, sizeof(struct file_site)) ||
        !table_add(&sites->frames, store, 1, &site))
        return 0;

    for (size_t i = 0; i < object->header_count; i++)
        if (object->headers[i].p_type == PT_NOTE)
            build_id_find(&build_id, (const void *)(object->bias + object->headers[i].p_vaddr),
                          object->headers[i].p_memsz);

    struct file_site *frame = table_at(&sites->frames, site, sizeof(*frame));
    frame->position = object->address - object->bias;
    frame->file = add_path(sites, store, object->path);
    frame->name = add_text(sites, store, build_id.hex);
    commit(&frame->type, SITE_NATIVE);
    return site;
}

uint32_t sites_add(struct sites *sites, struct store *store, const void *caller)
{
    struct object object = {.address = (uintptr_t)caller};
    int saved_errno = errno;

    object_find(&object);
    lock_acquire(&sites->lock);
    sites->known_depot.record_size = sizeof(struct known_site);

    struct known_site *known = map_get(&sites->callers, object.address);
    if (!known && (known = depot_get(&sites->known_depot))) {
        *known = (struct known_site){caller, add_frame(sites, store, &object)};
        map_put(&sites->callers, object.address, known);
    }
    store_release(&sites->cache[map_hash(object.address) % SITE_CACHE_SIZE], known);
    lock_release(&sites->lock);
    errno = saved_errno;
    return known ? known->site : 0;
}
