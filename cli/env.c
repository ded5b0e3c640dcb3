/* gpupool env */
#include <stdlib.h>

#include "base/options.h"
#include "cli/command.h"
#include "cli/preload.h"
#include "cli/tensors.h"
#include "cli/words.h"

enum {
    FLAG_TENSORS
};

static int env(const struct arguments *arguments)
{
    if (!preload_library())
        return EXIT_FAILURE;

    print_export("LD_PRELOAD", getenv("LD_PRELOAD"));
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        print_export(entry->name, getenv(entry->name));
    if (arguments->flags[FLAG_TENSORS]) {
        tensors_route();
        for (const char *const *name = tensor_variables; *name; name++)
            print_export(*name, getenv(*name));
    }
    return EXIT_SUCCESS;
}

const struct command command_env = {
    .name = "env",
    .usage = "[--tensors] [SETTINGS]",
    .purpose = "Print the library and its settings as export lines for a shell",
    .run = env,
    .takes_settings = true,
    .flags = {[FLAG_TENSORS] = TENSORS_FLAG},
};
