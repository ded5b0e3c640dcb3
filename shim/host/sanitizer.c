/* AddressSanitizer's shared runtime ends the process unless it is the first library, lest another
 * take malloc from it. We pass every call on, so this turns that check off. */
#include "base/compiler.h"
#include "shim/symbols.h"

/* The runtime calls this before instrumented code can run. */
#ifndef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);

/* The C library can't be called yet. Options from a library behind us are kept. */
EXPORT const char *__asan_default_options(void)
{
    static char options[1024] = "verify_asan_link_order=0:";
    const char *(*next)(void) = symbols_next("__asan_default_options");
    const char *theirs = next ? next() : NULL;

    for (size_t i = sizeof("verify_asan_link_order=0"); theirs && *theirs; i++) {
        if (i == sizeof(options) - 1)
            return next();
        options[i] = *theirs++;
    }
    return options;
}
#endif
