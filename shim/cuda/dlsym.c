/* dlsym itself. glibc resolves RTLD_NEXT and RTLD_DEFAULT by the return address, so a wrapper in C
 * would break them for everyone: this one asks lookup.c where to go, and jumps there. It is in a
 * file of its own because link-time optimisation can't see what assembly defines. */
#include "base/arch.h"

ARCH_DEFINE_DISPATCHER(dlsym, choose_dlsym);
