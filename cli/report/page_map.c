/* The address map at the peak: a region for each chunk, and one in which the blocks outside the
 * chunks lie side by side. Neighbours too small to be told apart are merged into one piece. */
#include <stdlib.h>

#include "cli/report/page.h"
#include "trace/read/array.h"

#define PIECES_PER_POINT 4

struct blocks {
    const struct file_block **items;
    size_t count;
    uint64_t bytes;
};

struct piece {
    uint64_t offset, extent, bytes, blocks;
    const struct file_block *largest;
    bool is_mixed; /* several sites allocated it */
};

static const struct file_block *block_at(const void *item)
{
    return *(const struct file_block *const *)item;
}

static int by_address(const void *a, const void *b)
{
    return order_of(block_at(a)->address, block_at(b)->address);
}

static int largest_first(const void *a, const void *b)
{
    int order = order_of(block_at(b)->size, block_at(a)->size);

    return order ? order : by_address(a, b);
}

static void add(struct blocks *blocks, const struct file_block *block)
{
    blocks->items = array_extend(blocks->items, blocks->count, sizeof(void *));
    blocks->items[blocks->count++] = block;
    blocks->bytes += block->size;
}

static void sort(struct blocks *blocks, int (*compare)(const void *, const void *))
{
    array_sort(blocks->items, blocks->count, sizeof(void *), compare);
}

/* JavaScript's numbers can't hold every address, so one is written in halves. */
static void write_piece(struct page *page, const struct piece *piece)
{
    const struct file_block *block = piece->largest;
    uint64_t fields[] = {
        piece->offset,
        piece->extent,
        piece->bytes,
        piece->blocks,
        page_name(page, block->site),
        piece->is_mixed,
        recording_ns(page->recording, block->born),
        block->address >> 32,
        (uint32_t)block->address,
    };

    json_numbers(&page->json, NULL, fields, COUNT_OF(fields));
}

/* A piece and the next together span more than `grain`, which bounds their number. */
static void write_region(struct page *page, const struct file_block *chunk,
                         const struct blocks *blocks, uint64_t grain)
{
    struct piece piece = {0};
    uint64_t packed = 0;

    json_open(&page->json, NULL, '{');
    if (chunk)
        json_numbers(&page->json, "address",
                     (uint64_t[]){chunk->address >> 32, (uint32_t)chunk->address}, 2);
    json_number(&page->json, "size", chunk ? chunk->size : blocks->bytes);
    json_open(&page->json, "pieces", '[');
    for (size_t i = 0; i < blocks->count; i++) {
        const struct file_block *block = blocks->items[i];
        uint64_t offset = chunk ? block->address - chunk->address : packed;

        if (piece.blocks && offset + block->size - piece.offset > grain) {
            write_piece(page, &piece);
            piece.blocks = 0;
        }
        if (!piece.blocks)
            piece = (struct piece){.offset = offset, .largest = block};
        piece.is_mixed |= block->site != piece.largest->site;
        if (block->size > piece.largest->size)
            piece.largest = block;
        piece.extent = offset + block->size - piece.offset;
        piece.bytes += block->size;
        piece.blocks++;
        packed += block->size;
    }
    if (piece.blocks)
        write_piece(page, &piece);
    json_close(&page->json, ']');
    json_close(&page->json, '}');
}

static void write_regions(struct page *page, const struct blocks *chunks,
                          const struct blocks *blocks, uint64_t grain)
{
    struct blocks outside = {0};
    size_t next = 0;

    json_open(&page->json, "regions", '[');
    for (size_t i = 0; i < chunks->count; i++) {
        const struct file_block *chunk = chunks->items[i];
        struct blocks inside = {0};

        for (; next < blocks->count; next++) {
            const struct file_block *block = blocks->items[next];

            if (block->address >= chunk->address + chunk->size)
                break;

            bool is_pooled = origin_source(block->origin) == TRACE_POOLED;
            add(is_pooled && block->address >= chunk->address ? &inside : &outside, block);
        }
        write_region(page, chunk, &inside, grain);
        free(inside.items);
    }
    while (next < blocks->count)
        add(&outside, blocks->items[next++]);
    if (outside.count)
        write_region(page, NULL, &outside, grain);
    json_close(&page->json, ']');
    free(outside.items);
}

/* The mapped runs of an expandable segment that touch are one to its tensors. Returns the joined
 * copies that `chunks` then points to, for free. */
static struct file_block *join_neighbours(struct blocks *chunks)
{
    struct file_block *joined = array_new(chunks->count, sizeof(*joined));
    size_t count = 0;

    sort(chunks, by_address);
    for (size_t i = 0; i < chunks->count; i++) {
        const struct file_block *chunk = chunks->items[i];

        if (count && joined[count - 1].address + joined[count - 1].size == chunk->address) {
            joined[count - 1].size += chunk->size;
        } else {
            joined[count] = *chunk;
            chunks->items[count] = &joined[count];
            count++;
        }
    }
    chunks->count = count;
    return joined;
}

void page_write_map(struct page *page, const struct recorded_lane *lane)
{
    struct blocks chunks = {0}, blocks = {0};

    for (const struct file_block *block = lane->blocks; block < lane->blocks + lane->block_count;
         block++)
        if (block_was_live(block, lane->totals.peak_time) && !lane->totals.is_rounded)
            add(block->is_chunk ? &chunks : &blocks, block);

    struct file_block *joined = lane->is_expandable ? join_neighbours(&chunks) : NULL;
    json_open(&page->json, "map", '{');
    json_number(&page->json, "chunks_left_out", size_excess(chunks.count, page->detail));
    sort(&chunks, largest_first);
    chunks.count = size_min(chunks.count, page->detail);
    sort(&chunks, by_address);
    sort(&blocks, by_address);
    write_regions(page, &chunks, &blocks,
                  (chunks.bytes + blocks.bytes) / (PIECES_PER_POINT * page->detail));
    json_close(&page->json, '}');
    free(joined);
    free(chunks.items);
    free(blocks.items);
}
