/* Modules and libraries. Any image loads, takes one page of the device, and has no variables.
 * A module has a function of every name, and the handle of each is the module's own.
 *
 * A library belongs to no context. It is loaded at once into the current one, if there is one, and
 * into any other when that asks for its module. */
#include "sim/driver/module.h"

#include "sim/driver/consumer.h"
#include "sim/driver/context.h"
#include "sim/driver/entry.h"
#include "sim/driver/thread.h"

#include <unistd.h>

struct module {
    struct consumer consumer;
    CUlibrary library; /* NULL if the program loaded it as a module. */
};

static struct consumer_type modules = {.table.object_size = sizeof(struct module)};
static struct object_table libraries = {.object_size = sizeof(struct object)};

static CUresult check_file(const char *path)
{
    TRY(require(path != NULL));
    return access(path, R_OK) == 0 ? CUDA_SUCCESS : CUDA_ERROR_FILE_NOT_FOUND;
}

static CUresult new_module(CUmodule *handle, CUlibrary library)
{
    struct consumer *consumer;
    TRY(require(handle != NULL));
    TRY(consumer_create(&modules, DEVICE_PAGE, &consumer));
    ((struct module *)consumer)->library = library;
    return ANSWER(handle, (CUmodule)consumer);
}

/* `image` says whether there is one to load. */
static CUresult load_module(CUmodule *handle, CUresult image)
{
    TRY(image);
    return new_module(handle, NULL);
}

static CUresult unload_module(CUmodule handle)
{
    const struct module *module = object_find(&modules.table, handle);
    if (!module)
        return CUDA_ERROR_INVALID_HANDLE;
    return module->library ? CUDA_ERROR_NOT_PERMITTED : consumer_destroy(&modules, handle);
}

static CUresult find_symbol(const struct object_table *table, const void *handle)
{
    return object_find(table, handle) ? CUDA_ERROR_NOT_FOUND : CUDA_ERROR_INVALID_HANDLE;
}

CUresult function_check(CUfunction function)
{
    return object_find(&modules.table, function) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    TRY(function_check((CUfunction)module));
    TRY(require(name != NULL));
    return ANSWER(function, (CUfunction)module);
}

static CUresult get_module(CUmodule *handle, CUlibrary library)
{
    struct context *context;
    TRY(context_for_memory(&context));
    if (!object_find(&libraries, library))
        return CUDA_ERROR_INVALID_HANDLE;
    FOR_EACH_OBJECT (module, module, &modules.table)
        if (module->library == library && module->consumer.object.context == context)
            return ANSWER(handle, (CUmodule)module);
    return new_module(handle, library);
}

static CUresult load_library(CUlibrary *handle, CUresult image)
{
    TRY(image);
    TRY(require(handle != NULL));
    CUlibrary library = object_create(&libraries, NULL);
    CUmodule module;
    CUresult result = thread_context() ? new_module(&module, library) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        *handle = library;
    else
        object_destroy(&libraries, library);
    return result;
}

static CUresult unload_library(CUlibrary library)
{
    TRY(require(object_find(&libraries, library) != NULL));
    FOR_EACH_OBJECT (module, module, &modules.table)
        if (module->library == library)
            consumer_destroy(&modules, module);
    object_destroy(&libraries, library);
    return CUDA_SUCCESS;
}

/* clang-format off */
#define LIBRARY_OPTIONS                                                                            \
    UNUSED CUjit_option *jit_options, UNUSED void **jit_values, UNUSED unsigned jit_count,         \
    UNUSED CUlibraryOption *options, UNUSED void **values, UNUSED unsigned count

EXPORT(cuModuleLoad, , 2000, load_module(handle, check_file(path)),
    CUmodule *handle, const char *path)
EXPORT(cuModuleLoadData, , 2000, load_module(handle, require(image)),
    CUmodule *handle, const void *image)
EXPORT(cuModuleLoadDataEx, , 2010, load_module(handle, require(image)),
    CUmodule *handle, const void *image, UNUSED unsigned count, UNUSED CUjit_option *options,
    UNUSED void **values)
EXPORT(cuModuleLoadFatBinary, , 2000, load_module(handle, require(image)),
    CUmodule *handle, const void *image)
EXPORT(cuModuleUnload, , 2000, unload_module(handle), CUmodule handle)
EXPORT(cuModuleGetFunction, , 2000, get_function(function, handle, name),
    CUfunction *function, CUmodule handle, const char *name)
EXPORT(cuModuleGetGlobal, _v2, 3020, find_symbol(&modules.table, handle),
    UNUSED CUdeviceptr *address, UNUSED size_t *size, CUmodule handle, UNUSED const char *name)
EXPORT(cuLibraryLoadData, , 12000, load_library(handle, require(image)),
    CUlibrary *handle, const void *image, LIBRARY_OPTIONS)
EXPORT(cuLibraryLoadFromFile, , 12000, load_library(handle, check_file(path)),
    CUlibrary *handle, const char *path, LIBRARY_OPTIONS)
EXPORT(cuLibraryUnload, , 12000, unload_library(handle), CUlibrary handle)
EXPORT(cuLibraryGetModule, , 12000, get_module(module, handle), CUmodule *module, CUlibrary handle)
EXPORT(cuLibraryGetKernel, , 12000, find_symbol(&libraries, handle),
    UNUSED CUkernel *kernel, CUlibrary handle, UNUSED const char *name)
