#include "shim/host/redirect.h"

#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arch.h"
#include "base/object.h"
#include "base/options.h"
#include "base/size.h"
#include "shim/host/next.h"
#include "shim/host/route.h"
#include "shim/loader.h"

static const char *const family[] = {
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "free_sized",
    "free_aligned_sized",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "valloc",
    "pvalloc",
    "malloc_usable_size",
    "malloc_trim",
};

struct redirection {
    void *ours[COUNT_OF(family)];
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

bool redirect_covers(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(family); i++)
        if (strcmp(family[i], name) == 0)
            return true;
    return false;
}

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
static int redirect_if_libc(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct redirection *redirection = argument;
    struct symbols symbols;

    (void)size;
    if (strcmp(basename(library->dlpi_name), "libc.so.6") != 0)
        return 0;
    redirection->is_done = find_symbols(&symbols, library);
    for (size_t i = 0; i < COUNT_OF(family) && redirection->is_done; i++)
        redirection->is_done = redirect_name(&symbols, family[i], redirection->ours[i]);
    return 1;
}

void redirect_libc(const char *cause)
{
    static bool is_done;
    struct redirection redirection = {.is_done = false};
    int saved_errno = errno;

    if (load_acquire(&is_done) || load_acquire(&host_route.is_forwarded) ||
        !(process_options()->served & SERVE_HOST))
        return;

    /* glibc's own functions must be found while that can still be done by name. */
    next_allocator();
    for (size_t i = 0; i < COUNT_OF(family); i++)
        redirection.ours[i] = loader_dlsym(RTLD_DEFAULT, family[i]);
    dl_iterate_phdr(redirect_if_libc, &redirection);
    if (redirection.is_done)
        store_release(&is_done, true);
    else
        warn_once("%s bypasses gpupool's malloc, and may abort in free; to avoid that, set "
                  "GPUPOOL_POOL=device,async",
                  cause);
    errno = saved_errno;
}
