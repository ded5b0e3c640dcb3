/* Usage: loader LIBRARY ROUTE
 *
 * Loads client.c's library in a scope of its own, as Python loads a framework, and runs it. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

int main(int count, char **arguments)
{
    void *library = count == 3 ? dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    bool (*take_memory)(const char *route) = library ? dlsym(library, "take_memory") : NULL;

    return !take_memory || !take_memory(arguments[2]);
}
