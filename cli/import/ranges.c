#include "cli/import/ranges.h"

#include <string.h>

#include "trace/read/array.h"

static size_t first_ending_after(const struct ranges *ranges, uint64_t address)
{
    size_t low = 0, high = ranges->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (ranges->items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void ranges_add(struct ranges *ranges, struct range range)
{
    size_t place = first_ending_after(ranges, range.start);

    if (range.start >= range.end)
        return;
    ranges->items = array_extend(ranges->items, ranges->count, sizeof(range));
    memmove(&ranges->items[place + 1], &ranges->items[place],
            (ranges->count++ - place) * sizeof(range));
    ranges->items[place] = range;
}

bool ranges_cut(struct ranges *ranges, struct range hole, struct range *taken)
{
    size_t place = first_ending_after(ranges, hole.start);

    if (hole.start >= hole.end || place == ranges->count || ranges->items[place].start >= hole.end)
        return false;
    *taken = ranges->items[place];
    memmove(&ranges->items[place], &ranges->items[place + 1],
            (--ranges->count - place) * sizeof(hole));
    ranges_add(ranges, (struct range){taken->start, hole.start});
    ranges_add(ranges, (struct range){hole.end, taken->end});
    return true;
}
