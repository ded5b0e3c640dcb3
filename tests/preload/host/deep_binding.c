/* Code that finds the C library's malloc before it finds ours. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/compiler.h"
#include "tests/preload/host/support.h"

#define DEEP "$ORIGIN/libdeep.so"

static void trade_with(void *library)
{
    expect(library);
    void *(*deep_allocate)(size_t) = dlsym(library, "deep_allocate");
    void (*deep_free)(void *) = dlsym(library, "deep_free");
    for (size_t size = 1; size < 100000000; size *= 10) {
        deep_free(memset(malloc(size), 1, size));
        free(memset(deep_allocate(size), 1, size));
    }
}

TEST(a_deep_bound_library_trades_blocks_with_the_program)
{
    trade_with(dlopen(DEEP, RTLD_NOW | RTLD_DEEPBIND));
}

TEST(a_deep_bound_library_trades_blocks_when_bound_lazily)
{
    trade_with(dlopen(DEEP, RTLD_LAZY | RTLD_DEEPBIND));
}

TEST(a_deep_bound_library_trades_blocks_after_dlmopen)
{
    trade_with(dlmopen(LM_ID_BASE, DEEP, RTLD_NOW | RTLD_DEEPBIND));
}

TEST(a_deep_bound_library_trades_blocks_after_the_c_librarys_own_dlopen)
{
    typeof(dlopen) *real_dlopen = dlvsym(RTLD_DEFAULT, "dlopen", "GLIBC_2.2.5");

    trade_with(real_dlopen(DEEP, RTLD_NOW | RTLD_DEEPBIND));
}

TEST(a_library_in_a_new_namespace_keeps_its_own_heap_and_keys)
{
    void *library = dlmopen(LM_ID_NEWLM, DEEP, RTLD_NOW);

    expect(library);
    void *(*deep_allocate)(size_t) = dlsym(library, "deep_allocate");
    ((typeof(free) *)dlsym(library, "deep_free"))(memset(deep_allocate(MIB), 1, MIB));
    expect(!((void *(*)(void))dlsym(library, "deep_value_of_new_key"))());
}

TEST(the_c_librarys_free_takes_our_blocks_when_it_is_looked_up_by_version)
{
    ((typeof(free) *)dlvsym(RTLD_DEFAULT, "free", "GLIBC_2.2.5"))(strdup("a block"));
}

TEST(the_c_librarys_alias_takes_our_blocks_when_it_is_looked_up_by_handle)
{
    ((typeof(free) *)dlsym(dlopen("libc.so.6", RTLD_LAZY), "__libc_free"))(strdup("a block"));
}

TEST(the_c_librarys_free_takes_our_blocks_when_it_is_looked_up_by_handle)
{
    void *from_glibc = glibc_malloc(100);
    void (*libc_free)(void *) = dlsym(dlopen("libc.so.6", RTLD_LAZY), "free");

    expect(is_in_library(libc_free) == under_library());
    libc_free(strdup("as a program does through ctypes"));
    libc_free(from_glibc);
}

static void forbid_mprotect(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
              &(struct sock_fprog){COUNT_OF(filter), filter}) != 0)
        skip("this kernel has no seccomp filters");
}

TEST(where_the_symbols_cannot_be_changed_a_warning_names_the_setting, .library_only = true,
     .lines = 1,
     .says = "libm.so.6 bypasses gpupool's malloc, and may abort in free; to avoid that, set "
             "GPUPOOL_POOL=device,async")
{
    expect(dlopen("libm.so.6", RTLD_NOW));
    forbid_mprotect();
    expect(dlopen("libm.so.6", RTLD_NOW | RTLD_DEEPBIND));
}
