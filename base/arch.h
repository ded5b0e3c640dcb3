/* Everything that is specific to a processor. A port adds its branch here. */
#ifndef BASE_ARCH_H
#define BASE_ARCH_H

#include <stddef.h>
#include <stdint.h>

#if !defined(__x86_64__)
#error "gpupool runs on x86-64 only; base/arch.h holds all that a port must supply"
#endif

#define CACHE_LINE 64

#define ARCH_PAGE ((size_t)4096)
#define ARCH_HUGE_PAGE ((size_t)2 << 20)

/* The kernel maps nothing above this many bits unless it is asked to. */
#define ARCH_ADDRESS_BITS 48

/* DWARF's numbers for the frame pointer, the stack pointer and the return address. */
enum {
    ARCH_DWARF_BASE = 6,
    ARCH_DWARF_STACK = 7,
    ARCH_DWARF_RETURN = 16
};

/* The symbol version under which every glibc for this processor exports dlsym. */
#define ARCH_DLSYM_VERSION "GLIBC_2.2.5"

/* Defines the exported function `name` as a jump to the function that `choose` returns. `choose`
 * gets the first three arguments, the caller's return address, and the next two arguments. The
 * target sees that same address, and every argument, none of which may be floating-point. */
#define ARCH_DEFINE_DISPATCHER(name, choose)                    \
    __asm__(".pushsection .text\n"                              \
            ".globl " #name "\n"                                \
            ".type " #name ", @function\n" #name ":\n"          \
            "    .cfi_startproc\n"                              \
            "    endbr64\n"                                     \
            "    .irp saved, rax, rdi, rsi, rdx, rcx, r8, r9\n" \
            "    push %\\saved\n"                               \
            "    .cfi_adjust_cfa_offset 8\n"                    \
            "    .endr\n"                                       \
            "    mov %r8, %r9\n"                                \
            "    mov %rcx, %r8\n"                               \
            "    mov 56(%rsp), %rcx\n"                          \
            "    call " #choose "\n"                            \
            "    mov %rax, %r11\n"                              \
            "    .irp saved, r9, r8, rcx, rdx, rsi, rdi, rax\n" \
            "    pop %\\saved\n"                                \
            "    .cfi_adjust_cfa_offset -8\n"                   \
            "    .endr\n"                                       \
            "    jmp *%r11\n"                                   \
            "    .cfi_endproc\n"                                \
            ".size " #name ", . - " #name "\n"                  \
            ".popsection")

/* A counter that rises at a constant, unstated rate, and agrees between cores. */
static inline uint64_t arch_ticks(void)
{
    return __builtin_ia32_rdtsc();
}

/* Tells the core that the caller is spinning. */
static inline void arch_pause(void)
{
    __builtin_ia32_pause();
}

#endif
