#include "shim/repoint.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arch.h"
#include "base/object.h"
#include "base/size.h"

struct change {
    uintptr_t member;
    const char *name;
    const void *function;
    bool is_done;
};

/* The parts of a loaded library by which the loader finds its symbols. */
struct symbols {
    uintptr_t bias;
    ElfW(Sym) * table;
    const char *names;
    const uint32_t *hashes; /* DT_GNU_HASH */
    int protection;         /* of the table's pages */
};

static void read_dynamic(struct symbols *symbols, const ElfW(Dyn) * entry)
{
    for (; entry->d_tag != DT_NULL; entry++) {
        /* The loader has added the bias already, unless the section is read-only. */
        uintptr_t address =
            entry->d_un.d_ptr + (entry->d_un.d_ptr < symbols->bias ? symbols->bias : 0);

        if (entry->d_tag == DT_SYMTAB)
            symbols->table = (ElfW(Sym) *)address;
        if (entry->d_tag == DT_STRTAB)
            symbols->names = (const char *)address;
        if (entry->d_tag == DT_GNU_HASH)
            symbols->hashes = (const uint32_t *)address;
    }
}

static bool find_symbols(struct symbols *symbols, const struct dl_phdr_info *library)
{
    const ElfW(Phdr) *end = library->dlpi_phdr + library->dlpi_phnum;

    *symbols = (struct symbols){.bias = library->dlpi_addr};
    for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < end; segment++)
        if (segment->p_type == PT_DYNAMIC)
            read_dynamic(symbols, (const ElfW(Dyn) *)(symbols->bias + segment->p_vaddr));

    const ElfW(Phdr) *holder = object_segment(library->dlpi_phdr, library->dlpi_phnum,
                                              (uintptr_t)symbols->table - symbols->bias);
    if (holder)
        symbols->protection = PROT_READ | (holder->p_flags & PF_W ? PROT_WRITE : 0) |
                              (holder->p_flags & PF_X ? PROT_EXEC : 0);
    return symbols->table && symbols->names && symbols->hashes && symbols->protection;
}

/* One aligned store, so a lookup on another thread finds the old function or the new. */
static bool point_at(const struct symbols *symbols, ElfW(Sym) * symbol, const void *function)
{
    void *page = (void *)align_down((uintptr_t)&symbol->st_value, ARCH_PAGE);

    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC ||
        mprotect(page, ARCH_PAGE, symbols->protection | PROT_WRITE) != 0)
        return false;
    store_relaxed(&symbol->st_value, (uintptr_t)function - symbols->bias);
    mprotect(page, ARCH_PAGE, symbols->protection);
    return true;
}

/* A name has an entry for each of its versions, all in one chain of the hash table. */
static bool redirect_name(const struct symbols *symbols, const char *name, const void *function)
{
    uint32_t bucket_count = symbols->hashes[0], first_hashed = symbols->hashes[1], hash = 5381;
    const uint32_t *buckets =
        (const uint32_t *)((const ElfW(Addr) *)(symbols->hashes + 4) + symbols->hashes[2]);
    const uint32_t *chains = buckets + bucket_count;
    bool has_failed = false;

    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t index = buckets[hash % bucket_count]; index;
         index = chains[index - first_hashed] & 1 ? 0 : index + 1)
        if (strcmp(symbols->names + symbols->table[index].st_name, name) == 0)
            has_failed |= !point_at(symbols, &symbols->table[index], function);
    return !has_failed;
}

/* The loader holds a lock around this, so no two threads change a page's protection at once. */
static int change_if_holder(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct change *change = argument;
    struct symbols symbols;

    (void)size;
    if (!object_segment(library->dlpi_phdr, library->dlpi_phnum,
                        change->member - library->dlpi_addr))
        return 0;
    change->is_done =
        find_symbols(&symbols, library) && redirect_name(&symbols, change->name, change->function);
    return 1;
}

bool repoint_symbol(const void *member, const char *name, const void *function)
{
    struct change change = {(uintptr_t)member, name, function, false};

    dl_iterate_phdr(change_if_holder, &change);
    return change.is_done;
}
