#include "cli/callers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/symbols.h"
#include "cli/words.h"
#include "trace/read/array.h"

struct callers {
    const struct recording *recording;
    char *names[]; /* by site, made on first use */
};

struct callers *callers_open(const struct recording *recording)
{
    struct callers *callers =
        array_new(1, sizeof(*callers) + recording->site_count * sizeof(char *));

    callers->recording = recording;
    return callers;
}

void callers_close(struct callers *callers)
{
    for (size_t i = 0; i < callers->recording->site_count; i++)
        free(callers->names[i]);
    free(callers);
}

static char *name_native(const char *path, const char *build_id, uint64_t position)
{
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;

    if (!*path)
        return string_new("0x%" PRIx64, position);

    /* A call may be the last instruction of its function, so the byte before is looked up. */
    char *function = symbols_function_at(path, build_id, position - 1);
    char *name = function ? string_new("%s (%s+0x%" PRIx64 ")", function, file, position)
                          : string_new("%s+0x%" PRIx64, file, position);
    free(function);
    return name;
}

static char *name_site(const struct recording *recording, const struct file_site *site)
{
    const char *file = recording_text(recording, site->file);
    const char *name = recording_text(recording, site->name);

    if (site->type == SITE_NATIVE)
        return name_native(file, name, site->position);
    if (site->type == SITE_PYTHON)
        return string_new("%s (%s:%" PRIu64 ")", name, file, site->position);
    return string_new("%s", name);
}

const char *callers_name(struct callers *callers, uint32_t site)
{
    const struct file_site *record = recording_site(callers->recording, site);

    if (!record)
        return "";
    if (!callers->names[site])
        callers->names[site] = make_printable(name_site(callers->recording, record));
    return callers->names[site];
}
