/* gpupool report */
#include "cli/report/report.h"

#include <stdlib.h>

#include "cli/command.h"

enum {
    FLAG_JSON,
    FLAG_SINCE,
    FLAG_HTML,
};

static int report(const struct arguments *arguments)
{
    if (arguments->flags[FLAG_SINCE] && arguments->flags[FLAG_HTML]) {
        say("--since can't be used with --html: the page makes no comparison");
        return EXIT_USAGE;
    }

    struct trace_list traces = {0};
    struct copies earlier = {0};
    bool succeeded = traces_find(&traces, arguments->operands);

    if (arguments->flags[FLAG_SINCE])
        succeeded &= copies_open(&earlier, arguments->flags[FLAG_SINCE]);
    if (arguments->flags[FLAG_HTML])
        succeeded &= report_as_html(&traces, arguments->flags[FLAG_HTML]);
    if (arguments->flags[FLAG_JSON])
        succeeded &= report_as_json(&traces, &earlier);
    else if (!arguments->flags[FLAG_HTML])
        succeeded &= report_as_text(&traces, &earlier);
    copies_close(&earlier);
    trace_list_clear(&traces);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_report = {
    .name = "report",
    .usage = "[--json] [--since EARLIER] [--html FILE] TRACE...",
    .purpose = "Say where the memory went: the peak, who held it, and what is still live",
    .run = report,
    .operands = OPERANDS_TRACES,
    .flags = {[FLAG_JSON] = {"--json", NULL, "Print everything, as JSON"},
              [FLAG_SINCE] = {"--since", "EARLIER",
                              "Show what has changed since this copy of the trace"},
              [FLAG_HTML] = {"--html", "FILE", "Write a page of pictures, for a browser"}},
};
