/* What happens before a dlsym or a dlopen, and where the call then goes. */
#include <dlfcn.h>

#include "base/compiler.h"
#include "process/libraries.h"
#include "shim/cuda/lookup.h"
#include "shim/host/redirect.h"
#include "shim/repoint.h"

/* Called from dispatchers.c. */
dlsym_function *choose_dlsym(void *handle, const char *name, const void *caller);
void *choose_dlopen(const char *path, int flags);

/* A wrapper of dlsym usually asks dlvsym for the C library's, which passes by ours. So if one is in
 * front of us, ours takes that place. A wrapper behind us would then come back here for ever. */
__attribute__((constructor)) static void stand_behind_wrapper(void)
{
    const void *first = loader_dlsym(RTLD_DEFAULT, "dlsym"), *last = loader_real_dlsym();

    if (!loader_is_ours(first) && first != last && loader_next_dlsym() == last)
        repoint_symbol(last, "dlsym", dlsym);
}

__attribute__((used)) dlsym_function *choose_dlsym(void *handle, const char *name,
                                                   const void *caller)
{
    libraries_may_change();
    if (!name)
        return loader_next_dlsym();
    if (handle != RTLD_DEFAULT && handle != RTLD_NEXT && redirect_covers(name))
        redirect_libc("a lookup in the C library");
    return lookup_choose(handle, name, caller);
}

__attribute__((used)) void *choose_dlopen(const char *path, int flags)
{
    static void *next;

    libraries_may_change();
    if (path && (flags & RTLD_DEEPBIND))
        redirect_libc(path);
    if (!load_relaxed(&next))
        store_relaxed(&next, loader_dlsym(RTLD_NEXT, "dlopen"));
    return load_relaxed(&next);
}
