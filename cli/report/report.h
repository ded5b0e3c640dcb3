/* The forms of a report. Each prints to standard output, and returns false if a trace was damaged
 * or unreadable. */
#ifndef CLI_REPORT_REPORT_H
#define CLI_REPORT_REPORT_H

#include "cli/report/findings.h"
#include "cli/report/since.h"
#include "cli/traces.h"

bool report_as_text(const struct trace_list *traces, const struct copies *earlier);
bool report_as_json(const struct trace_list *traces, const struct copies *earlier);

/* Writes to `path` instead, unless no trace could be read. */
bool report_as_html(const struct trace_list *traces, const char *path);

/* The part of the text that concerns one memory. */
void report_lane(const struct view *view);

#endif
