#include "sim/driver/holes.h"

/* The index of the first hole that ends after `address`. */
static size_t search(const struct holes *holes, CUdeviceptr address)
{
    size_t low = 0;
    size_t high = holes->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (holes->sorted[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(struct holes *holes, size_t index, struct hole hole)
{
    if (hole.start == hole.end)
        return;
    if (holes->count == holes->capacity) {
        holes->capacity = 2 * holes->capacity + 1;
        struct hole *sorted = reallocarray(holes->sorted, holes->capacity, sizeof hole);
        insist(sorted != NULL, "memory");
        holes->sorted = sorted;
    }
    struct hole *place = &holes->sorted[index];
    memmove(place + 1, place, (holes->count++ - index) * sizeof hole);
    *place = hole;
}

static struct hole extract(struct holes *holes, size_t index)
{
    struct hole *place = &holes->sorted[index];
    struct hole hole = *place;
    memmove(place, place + 1, (--holes->count - index) * sizeof hole);
    return hole;
}

static bool carve(struct holes *holes, size_t index, CUdeviceptr start, size_t size)
{
    struct hole hole = holes->sorted[index];
    if (start < hole.start || start >= hole.end || size > hole.end - start)
        return false;
    extract(holes, index);
    insert(holes, index, (struct hole){start + size, hole.end});
    insert(holes, index, (struct hole){hole.start, start});
    return true;
}

CUdeviceptr holes_take(struct holes *holes, size_t size, size_t alignment)
{
    for (size_t i = 0; i < holes->count; i++) {
        CUdeviceptr start = round_up(holes->sorted[i].start, alignment);
        if (carve(holes, i, start, size))
            return start;
    }
    return 0;
}

bool holes_take_at(struct holes *holes, CUdeviceptr start, size_t size)
{
    size_t index = search(holes, start);
    return index < holes->count && carve(holes, index, start, size);
}

static void give(struct holes *holes, struct hole hole, bool merge_before, bool merge_after)
{
    size_t index = search(holes, hole.start);
    if (merge_after && index < holes->count && holes->sorted[index].start == hole.end)
        hole.end = extract(holes, index).end;
    if (merge_before && index > 0 && holes->sorted[index - 1].end == hole.start)
        hole.start = extract(holes, --index).start;
    insert(holes, index, hole);
}

void holes_give(struct holes *holes, CUdeviceptr start, size_t size)
{
    give(holes, (struct hole){start, start + size}, true, true);
}

void holes_give_within_page(struct holes *holes, CUdeviceptr start, size_t size)
{
    struct hole hole = {start, start + size};
    give(holes, hole, hole.start % DEVICE_PAGE != 0, hole.end % DEVICE_PAGE != 0);
}
