/* What lies at an address: whether it is the heap's, and in which slab or large block.
 *
 * A two-level table with an entry for each tile of 64 KiB. A slab is whole tiles, and a large block
 * is at least as long as one, so no two start in the same tile. Reading takes no lock: whoever
 * holds a block got it after its entry was written. */
#ifndef POOL_HOST_ATLAS_H
#define POOL_HOST_ATLAS_H

#include "base/arch.h"
#include "base/size.h"

#define TILE (64 * KIB)
#define ATLAS_LEAF_BITS 32
#define ATLAS_LEAF_BYTES ((size_t)1 << ATLAS_LEAF_BITS)
#define ATLAS_LEAVES ((size_t)1 << (ARCH_ADDRESS_BITS - ATLAS_LEAF_BITS))

/* What a program has done to a page, which must be undone before anyone else gets it. */
enum alteration {
    ALTERED_SIZE, /* it asked for huge pages, or for none */
    ALTERED_OTHERWISE,
    ALTERATIONS,
};

struct atlas_leaf {
    /* All that free needs: the low half of the slab's address, plus its class. 0 outside slabs. */
    uint32_t tags[ATLAS_LEAF_BYTES / TILE];
    void *records[ATLAS_LEAF_BYTES / TILE];
    bool is_claimed[ATLAS_LEAF_BYTES / TILE];
    uint8_t reuses[ATLAS_LEAF_BYTES / ARCH_HUGE_PAGE];                /* see huge.c */
    uint64_t altered[ALTERATIONS][ATLAS_LEAF_BYTES / ARCH_PAGE / 64]; /* a bit for each page */
};

extern struct atlas_leaf *atlas_leaves[ATLAS_LEAVES];

FAST_PATH struct atlas_leaf *atlas_leaf(uintptr_t address)
{
    return load_relaxed(&atlas_leaves[(address >> ATLAS_LEAF_BITS) % ATLAS_LEAVES]);
}

FAST_PATH size_t atlas_tile(uintptr_t address)
{
    return address % ATLAS_LEAF_BYTES / TILE;
}

/* These two take any address at all. */
FAST_PATH uint32_t atlas_tag(uintptr_t address)
{
    const struct atlas_leaf *leaf = atlas_leaf(address);

    return likely(leaf) ? leaf->tags[atlas_tile(address)] : 0;
}

static inline bool atlas_is_claimed(uintptr_t address)
{
    const struct atlas_leaf *leaf = atlas_leaf(address);

    return leaf && load_relaxed(&leaf->is_claimed[atlas_tile(address)]);
}

FAST_PATH unsigned tag_class(uint32_t tag)
{
    return (uint8_t)tag;
}

/* How far `address` is into its slab. */
FAST_PATH uint32_t tag_offset(uint32_t tag, uintptr_t address)
{
    return (uint32_t)address - tag + tag_class(tag);
}

/* The slab over a claimed address, or the span that starts in its tile, or NULL. */
static inline void *atlas_record(uintptr_t address)
{
    return atlas_leaf(address)->records[atlas_tile(address)];
}

static inline void atlas_set(uintptr_t address, void *record, uint32_t tag)
{
    struct atlas_leaf *leaf = atlas_leaf(address);

    leaf->records[atlas_tile(address)] = record;
    leaf->tags[atlas_tile(address)] = tag;
}

/* Notes that whole tiles are the heap's. False if there is no memory for the table. A range is
 * claimed after it is mapped and disowned before it is unmapped, so that another allocator's block
 * never looks like ours. */
bool atlas_claim(uintptr_t address, size_t size);
void atlas_disown(uintptr_t address, size_t size);

/* Notes an alteration of whichever of these pages are claimed. It takes any range, and no lock. */
void atlas_note_altered(uintptr_t address, size_t size, enum alteration alteration);

/* Whether any of these claimed pages has such a note. The second also erases them. */
bool atlas_is_altered(uintptr_t address, size_t size, enum alteration alteration);
bool atlas_take_altered(uintptr_t address, size_t size, enum alteration alteration);

#endif
