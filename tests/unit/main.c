/* Runs the unit tests. Each file is a case: CK_RUN_CASE=tests/unit/buddy.c runs one. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/unit.h"

#define TIMEOUT_SECONDS 120

static Suite *suite;

void unit_register(const TTest *test, int runs)
{
    static const char *file = "";
    static TCase *file_case;

    if (!suite)
        suite = suite_create("unit");
    if (strcmp(file, test->file) != 0) {
        file = test->file;
        file_case = tcase_create(file);
        tcase_set_timeout(file_case, TIMEOUT_SECONDS);
        suite_add_tcase(suite, file_case);
    }
    tcase_add_loop_test(file_case, test, 0, runs);
}

int main(void)
{
    SRunner *runner = srunner_create(suite);

    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
