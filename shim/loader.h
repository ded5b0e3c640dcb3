/* The dynamic loader, from behind our own dlsym. These take the loader's lock, and change what
 * dlerror says. */
#ifndef SHIM_LOADER_H
#define SHIM_LOADER_H

#include <stdbool.h>
#include <stdint.h>

typedef void *dlsym_function(void *handle, const char *name);

dlsym_function *loader_real_dlsym(void);

/* RTLD_NEXT means whatever comes after this library. */
void *loader_dlsym(void *handle, const char *name);

/* A handle that keeps the library that holds `address` loaded; or NULL. */
void *loader_open_holder(const void *address);

bool loader_is_ours(const void *address);

/* The definition that the code at `caller` would have been bound to without us, or NULL. */
void *loader_find_beyond_us(const char *name, const void *caller);

/* The definition in any loaded library whose file's name starts with `prefix`, or NULL. */
void *loader_find_in_any(const char *name, const char *prefix);

/* Changes with each dlopen, and with each dlsym, which is what follows one that has finished. So
 * the libraries need only be looked at when it has changed. It is never 0. */
extern uint64_t loader_generation;

static inline void loader_note_activity(void)
{
    __atomic_add_fetch(&loader_generation, 1, __ATOMIC_RELAXED);
}

#endif
