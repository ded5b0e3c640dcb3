/* Settings as people type them. */
#include <string.h>

#include "base/options.h"
#include "base/size.h"
#include "tests/unit/unit.h"

static struct options options;
static struct option_complaint complaint;

static bool set(const char *name, const char *value)
{
    options_set_defaults(&options);
    return options_set(&options, name, value, &complaint);
}

static const struct {
    const char *text;
    size_t size;
} good_sizes[] = {
    {"512M", 512 * MIB},  {"1.5 GiB", 1536 * MIB}, {"2gb", 2 * GIB},     {"4096B", 4096}, {"0", 0},
    {" 64k\r", 64 * KIB}, {".5g", 512 * MIB},      {"1TIB", 1024 * GIB},
};

UNIT_LOOP_TEST(sizes_are_read_in_every_form, COUNT_OF(good_sizes))
{
    ck_assert(set("GPUPOOL_KEEP", good_sizes[_i].text));
    ck_assert_uint_eq(options.device.keep, good_sizes[_i].size);
}

static const char *const bad_sizes[] = {"-1G",          "1e3M", "G",     "1,5G",  "1.2.3M",
                                        "12 monkeys",   "nan",  "1 G B", "0x10M", "1Gi",
                                        "99999999999T", " "};

UNIT_LOOP_TEST(a_bad_size_is_named_and_leaves_the_default, COUNT_OF(bad_sizes))
{
    ck_assert(!set("GPUPOOL_KEEP", bad_sizes[_i]));
    ck_assert_uint_eq(options.device.keep, KEEP_AUTO);
    ck_assert(strstr(complaint.text, "GPUPOOL_KEEP="));
    ck_assert(strstr(complaint.text, bad_sizes[_i]));
    ck_assert(strstr(complaint.text, "auto, all, or a size"));
}

UNIT_TEST(a_bare_number_is_mib_only_for_chunk_sizes)
{
    ck_assert(set("GPUPOOL_INITIAL", "100"));
    ck_assert_uint_eq(options.device.initial, 100 * MIB);
    ck_assert(!set("GPUPOOL_TRACE_SIZE", "100"));
    ck_assert(strstr(complaint.text, "ambiguous"));
}

UNIT_TEST(a_fraction_is_above_0_and_up_to_1)
{
    ck_assert(set("GPUPOOL_FRACTION", "50%") && options.device.fraction == 0.5);
    ck_assert(set("GPUPOOL_FRACTION", "0.25") && options.device.fraction == 0.25);
    ck_assert(set("GPUPOOL_FRACTION", "1") && options.device.fraction == 1);
    ck_assert(!set("GPUPOOL_FRACTION", "0"));
    ck_assert(!set("GPUPOOL_FRACTION", "50"));
    ck_assert(!set("GPUPOOL_FRACTION", "101%"));
}

UNIT_TEST(a_cap_never_fails_open)
{
    ck_assert(set("GPUPOOL_LIMIT", "25%"));
    ck_assert_uint_eq(limit_bytes(options.device.limit, 16 * GIB), 4 * GIB);
    ck_assert(set("GPUPOOL_LIMIT", "None"));
    ck_assert_uint_eq(limit_bytes(options.device.limit, 16 * GIB), LIMIT_NONE);
    ck_assert(!set("GPUPOOL_LIMIT", "0.8"));
    ck_assert_uint_eq(limit_bytes(options.device.limit, 16 * GIB), 0);
}

UNIT_TEST(lists_take_blanks_and_any_letter_case)
{
    ck_assert(set("GPUPOOL_POOL", "Host, pinned"));
    ck_assert_uint_eq(options.served, SERVE_HOST | SERVE_PINNED);
    ck_assert(!set("GPUPOOL_POOL", "host,gpu"));
    ck_assert_uint_eq(options.served, SERVE_DEVICE | SERVE_ASYNC | SERVE_HOST);
}

UNIT_TEST(an_unknown_name_gets_the_nearest)
{
    ck_assert(!set("GPUPOOL_FRACTON", "0.5"));
    ck_assert_str_eq(complaint.text,
                     "GPUPOOL_FRACTON=0.5 is not a setting; the nearest is GPUPOOL_FRACTION");
}

UNIT_TEST(every_default_is_valid)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        ck_assert_msg(set(entry->name, entry->fallback ? entry->fallback : ""), "%s", entry->name);
}

UNIT_TEST(sizes_are_printed_to_three_digits)
{
    ck_assert_str_eq(size_format(1023).text, "1023 B");
    ck_assert_str_eq(size_format(1536).text, "1.50 KiB");
    ck_assert_str_eq(size_format(10 * MIB - 1).text, "10.0 MiB");
    ck_assert_str_eq(size_format(640 * GIB).text, "640 GiB");
    ck_assert_str_eq(size_format(SIZE_MAX).text, "16.0 EiB");
}
