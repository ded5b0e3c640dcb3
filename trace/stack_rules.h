/* How to step from a native frame to its caller's, read from the tables that C++ exceptions use. */
#ifndef TRACE_STACK_RULES_H
#define TRACE_STACK_RULES_H

#include <stdbool.h>
#include <stdint.h>

/* A frame's top is its caller's stack pointer, and the return address is the word below that.
 * All zeroes means that the stack can be followed no further. */
struct stack_rule {
    bool is_from_base;   /* the top is reckoned from the frame pointer, not the stack pointer */
    uint64_t top;        /* in words above that pointer */
    uint64_t saved_base; /* in words below the top; 0 if the frame pointer is still the caller's */
};

/* The rule for the frame that will resume at `address`. May take the loader's lock. */
struct stack_rule stack_rule_at(uintptr_t address);

#endif
