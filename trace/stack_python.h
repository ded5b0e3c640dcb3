/* Reads the calling thread's CPython frames, whether or not it holds the GIL. A thread's frames
 * change only when that thread changes them, and they keep their code alive, so nothing is locked
 * and nothing is written. Safe inside malloc. */
#ifndef TRACE_STACK_PYTHON_H
#define TRACE_STACK_PYTHON_H

#include <stdbool.h>

#include "base/compiler.h"

/* Valid until the thread goes back to the interpreter. */
struct python_frame {
    const void *code;
    size_t instruction;
    uintptr_t anchor; /* an address in the native frame that is running it, or 0 */
};

/* The innermost frame, only to be given as `end` below; or NULL. */
const void *python_top(void);

/* Both see the innermost `most` frames inside the frame `end`, which may be NULL, and none unless
 * the process is running a CPython whose layout is known. Stacks that read differently have
 * different hashes, and an empty one has 0. */
uint64_t python_hash(size_t most, const void *end);
size_t python_frames(struct python_frame *frames, size_t most, const void *end);

/* Names are UTF-8, cut to fit. */
void python_file(const struct python_frame *frame, char *text, size_t capacity);
void python_function(const struct python_frame *frame, char *text, size_t capacity);
uint32_t python_line(const struct python_frame *frame);

/* An address in the interpreter's code. */
uintptr_t python_interpreter(void);

#endif
