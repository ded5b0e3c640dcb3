#include "process/libraries.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>

#include <string.h>
#include <unistd.h>

#include "base/meta.h"
#include "base/object.h"
#include "base/size.h"
#include "base/text.h"

#define CODE_PAGE (4 * KIB)

struct library_record {
    struct library library;
    char path[2 * KIB];
    bool is_past_us; /* while the loader's list is searched for it */
};

uint64_t libraries_generation = 1;
__thread struct library *last_library;
__thread uint64_t last_generation;
const char *loaded_transport;

/* Newest first. Records are never freed, so neither readers nor writers need a lock. */
static struct library *libraries;

static enum origin_role role_of(const char *name)
{
    if (library_is_bypassed(name))
        return ORIGIN_BYPASSED;
    return text_starts_with(name, "libc10_cuda") && pytorch_is_caching() ? ORIGIN_CACHE
                                                                         : ORIGIN_ORDINARY;
}

/* On entry, the record's `start` is the address to find. */
static int describe_if_holder(struct dl_phdr_info *info, size_t size, void *argument)
{
    struct library_record *record = argument;
    const ElfW(Phdr) *segment =
        object_segment(info->dlpi_phdr, info->dlpi_phnum, record->library.start - info->dlpi_addr);

    (void)size;
    record->is_past_us |= object_segment(info->dlpi_phdr, info->dlpi_phnum,
                                         (uintptr_t)&libraries - info->dlpi_addr) != NULL;
    if (!segment)
        return 0;
    record->library.is_in_front = !record->is_past_us && info->dlpi_name[0];
    record->library.start = info->dlpi_addr + segment->p_vaddr;
    record->library.size = segment->p_memsz;
    if (info->dlpi_name[0] ||
        readlink("/proc/self/exe", record->path, sizeof(record->path) - 1) < 0)
        snprintf(record->path, sizeof(record->path), "%s", info->dlpi_name);
    return 1;
}

static struct library *add_library(uintptr_t address)
{
    static struct library unknown = {.path = "unknown", .name = "unknown"};
    struct library_record *record = meta_map(sizeof(*record));
    int saved_errno = errno;

    if (!record)
        return &unknown;

    struct library *library = &record->library;
    library->start = address;
    if (!dl_iterate_phdr(describe_if_holder, record)) {
        *library = (struct library){.start = align_down(address, CODE_PAGE), .size = CODE_PAGE};
        snprintf(record->path, sizeof(record->path), "generated code");
    }
    library->path = record->path;
    library->name = basename(record->path);
    library->role = role_of(library->name);

    library->next = load_relaxed(&libraries);
    while (!__atomic_compare_exchange_n(&libraries, &library->next, library, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        continue;
    errno = saved_errno;
    return library;
}

static const char *transport_in(const char *name)
{
    if (library_is_listed(name, "libuct_cuda,libucm_cuda"))
        return "UCX";
    return library_is_listed(name,
                             "mca_common_cuda,mca_accelerator_cuda,mca_btl_smcuda,libmpi_gtl_cuda")
               ? "MPI"
               : NULL;
}

/* Stops at once if nothing has been loaded or unloaded since this thread last looked. */
static int notice_library(struct dl_phdr_info *info, size_t size, void *is_first)
{
    static __thread unsigned long long changes;
    static unsigned long long unloads;

    (void)size;
    if (*(bool *)is_first && changes == info->dlpi_adds + info->dlpi_subs)
        return 1;
    *(bool *)is_first = false;
    changes = info->dlpi_adds + info->dlpi_subs;

    /* Another library may now be where one was. */
    if (__atomic_exchange_n(&unloads, info->dlpi_subs, __ATOMIC_RELAXED) != info->dlpi_subs)
        store_relaxed(&libraries, NULL);

    const char *transport =
        load_relaxed(&loaded_transport) ? NULL : transport_in(basename(info->dlpi_name));
    if (transport)
        store_relaxed(&loaded_transport, transport);
    return 0;
}

struct library *library_search(const void *caller)
{
    uint64_t generation = load_relaxed(&libraries_generation);

    if (last_generation != generation)
        dl_iterate_phdr(notice_library, &(bool){true});

    struct library *library = load_acquire(&libraries);
    while (library && (uintptr_t)caller - library->start >= library->size)
        library = library->next;
    last_library = library ? library : add_library((uintptr_t)caller);
    last_generation = generation;
    return last_library;
}
