/* The size of memory, read from made-up /proc and /sys trees. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/size.h"
#include "pool/host/ram.h"
#include "tests/remove_tree.h"
#include "tests/unit/unit.h"

static const struct {
    const char *files[4][2];
    size_t total, free;
} machines[] = {
    {{{"proc/self/cgroup", "0::/\n"}}, 8 * GIB, 6 * GIB},
    {{{"proc/self/cgroup", "0::/job/step\n"},
      {"sys/fs/cgroup/job/step/memory.max", "max\n"},
      {"sys/fs/cgroup/job/memory.max", "4294967296\n"},
      {"sys/fs/cgroup/job/memory.current", "1073741824\n"}},
     4 * GIB,
     3 * GIB},
    {{{"proc/self/cgroup", "5:cpu:/a\n4:memory:/not/mounted\n"},
      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n"}},
     2 * GIB,
     2 * GIB},
};

static void write_file(const char *root, const char *name, const char *text)
{
    char path[256];

    snprintf(path, sizeof(path), "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }

    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

UNIT_LOOP_TEST(memory_is_the_least_that_the_machine_and_any_group_allow, COUNT_OF(machines))
{
    char root[] = "/tmp/gpupool-ram-XXXXXX";

    ck_assert_ptr_nonnull(mkdtemp(root));
    write_file(root, "proc/meminfo", "MemTotal:  8388608 kB\nMemAvailable:  6291456 kB\n");
    for (size_t i = 0; i < COUNT_OF(machines[_i].files) && machines[_i].files[i][0]; i++)
        write_file(root, machines[_i].files[i][0], machines[_i].files[i][1]);

    struct ram ram = ram_measure(root);
    remove_tree(root);
    ck_assert_uint_eq(ram.total, machines[_i].total);
    ck_assert_uint_eq(ram.free, machines[_i].free);
}
