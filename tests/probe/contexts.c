/* What is left of a context that has ended. Naming one is undefined, so a crash is a fair answer.
 */
#include <stdio.h>

#include "tests/probe/probe.h"

static unsigned long long id_of(CUcontext context)
{
    unsigned long long id;

    must(cuCtxGetId(context, &id));
    return id;
}

static void print_id(CUcontext context, unsigned long long old_id)
{
    unsigned long long id = 0;
    CUresult result = cuCtxGetId(context, &id);

    printf("%s", result ? name_of(result) : id == old_id ? "the old identifier" : "another one");
}

static CUcontext destroyed_context(unsigned long long *id)
{
    CUcontext context;

    must(cuCtxCreate(&context, NULL, 0, 0));
    *id = id_of(context);
    must(cuCtxDestroy(context));
    return context;
}

static void id_of_destroyed(const void *unused)
{
    unsigned long long id;
    CUcontext context = destroyed_context(&id);

    (void)unused;
    print_id(context, id);
}

static void version_of_destroyed(const void *unused)
{
    CUcontext context = destroyed_context(&(unsigned long long){0});

    (void)unused;
    printf("%s", name_of(cuCtxGetApiVersion(context, &(unsigned){0})));
}

static void successor(const void *unused)
{
    unsigned long long id;
    CUcontext old = destroyed_context(&id), next;

    (void)unused;
    must(cuCtxCreate(&next, NULL, 0, 0));
    printf("%s handle, %s identifier", next == old ? "the same" : "another",
           id_of(next) == id ? "the same" : "another");
}

static void id_of_primary(const void *is_retained_again)
{
    CUcontext context, next;

    must(cuCtxGetCurrent(&context));
    unsigned long long id = id_of(context);
    must(cuDevicePrimaryCtxReset(0));
    if (*(const bool *)is_retained_again) {
        must(cuDevicePrimaryCtxRetain(&next, 0));
        printf("%s handle, ", next == context ? "the same" : "another");
        context = next;
    }
    print_id(context, id);
}

void ask_about_contexts(void)
{
    ask(id_of_destroyed, NULL, "context: cuCtxGetId of a destroyed one");
    ask(version_of_destroyed, NULL, "context: cuCtxGetApiVersion of a destroyed one");
    ask(successor, NULL, "context: the next one after a destroyed one");
    ask(id_of_primary, &(bool){false}, "context: cuCtxGetId of the primary one after a reset");
    ask(id_of_primary, &(bool){true}, "context: cuCtxGetId after a reset and a retain");
}
