/* The marks that the curve shows: all of them, or else the first in each part of the run. */
#include "cli/report/page.h"
#include "cli/words.h"
#include "trace/read/marks.h"

void page_write_marks(struct page *page)
{
    const struct recording *recording = page->recording;
    struct stretches *stretches = stretches_open(recording, NULL);
    bool has_room = recording->layout.header.marks - marks_lost(recording) <= page->detail;
    uint64_t part = has_room ? 1 : recording->last_time / page->detail + 1, next = 0;
    struct json *json = &page->json;
    struct stretch stretch;

    json_open(json, "marks", '[');
    while (stretches_next(stretches, &stretch)) {
        if (stretch.mark.time / part < next)
            continue;
        next = stretch.mark.time / part + 1;
        json_open(json, NULL, '{');
        json_text(json, "name", name_of_mark(stretch.mark.name));
        json_number(json, "from", recording_ns(recording, stretch.mark.time));
        json_number(json, "to", recording_ns(recording, stretch.end));
        json_close(json, '}');
    }
    json_close(json, ']');
    stretches_close(stretches);
}
