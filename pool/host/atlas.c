#include "pool/host/atlas.h"

#include "base/meta.h"

struct atlas_leaf *atlas_leaves[ATLAS_LEAVES];

static bool add_leaf(size_t index)
{
    struct atlas_leaf *leaf = meta_map(sizeof(*leaf)), *none = NULL;

    if (leaf && !__atomic_compare_exchange_n(&atlas_leaves[index], &none, leaf, false,
                                             __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        meta_unmap(leaf, sizeof(*leaf));
    return leaf != NULL;
}

static void mark(uintptr_t address, size_t size, bool is_claimed)
{
    for (uintptr_t end = address + size; address < end; address += ARCH_HUGE_PAGE)
        atlas_leaf(address)->is_claimed[address % ATLAS_LEAF_BYTES / ARCH_HUGE_PAGE] = is_claimed;
}

bool atlas_claim(uintptr_t address, size_t size)
{
    size_t last = (address + size - 1) >> ATLAS_LEAF_BITS;

    if (last >= ATLAS_LEAVES)
        return false;
    for (size_t index = address >> ATLAS_LEAF_BITS; index <= last; index++)
        if (!load_relaxed(&atlas_leaves[index]) && !add_leaf(index))
            return false;
    mark(address, size, true);
    return true;
}

void atlas_disown(uintptr_t address, size_t size)
{
    mark(address, size, false);
}
