/* The calling thread's stack, Python and native, from the frame that will resume at `caller`
 * outwards. Safe inside malloc. May take the loader's lock, so no lock of ours may be held. */
#ifndef TRACE_STACK_H
#define TRACE_STACK_H

#include "base/object.h"
#include "trace/stack_python.h"

/* The innermost are kept. */
#define STACK_NATIVE_FRAMES 256
#define STACK_PYTHON_FRAMES 128

struct stack_frame {
    const struct python_frame *python; /* NULL for a native frame */
    struct object native;
};

struct call_stack {
    size_t count;
    struct stack_frame frames[STACK_NATIVE_FRAMES + STACK_PYTHON_FRAMES]; /* innermost first */
    struct python_frame python[STACK_PYTHON_FRAMES];
};

/* For the next two, a NULL `caller` leaves the native frames out, and `python_end` is as the `end`
 * of python_frames. */

/* Quick, and enough to recognise a stack that has been seen before. 0 if there are no frames. */
uint64_t stack_hash(const void *caller, const void *python_end);

/* Python frames take the place of the interpreter's own. Returns NULL if there is no memory. */
struct call_stack *stack_capture(const void *caller, const void *python_end);
void stack_release(struct call_stack *stack);

/* The first return address from `caller` outwards that `is_wanted`, or NULL if none is near. */
const void *stack_find(const void *caller, bool (*is_wanted)(const void *address));

#endif
