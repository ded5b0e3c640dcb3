/* Asks a driver what cuda.h leaves open. Nothing here judges an answer. */
#ifndef TESTS_PROBE_PROBE_H
#define TESTS_PROBE_PROBE_H

#include <cuda.h>
#include <stdbool.h>

#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Prints a line: the question, and what `answer` prints in a new process, where the primary context
 * of device 0 is current. A crash or a hang is an answer too. */
void ask(void (*answer)(const void *), const void *argument, const char *question, ...)
    __attribute__((format(printf, 3, 4)));

/* For a call that only prepares the question. If it fails, that is the answer. */
#define must(call) require_success(call, #call)
void require_success(CUresult result, const char *call);

const char *name_of(CUresult result);

CUstream new_stream(unsigned flags);
CUmemoryPool default_pool(void);
size_t free_bytes(void);

/* Virtual memory of device 0. */
CUresult create(CUmemGenericAllocationHandle *handle, size_t size);
CUresult grant_access(CUdeviceptr address, size_t size);
CUdeviceptr reserve(size_t size);
CUmemGenericAllocationHandle map_new(CUdeviceptr address, size_t size);

/* Launches a kernel that runs for half a second, and returns its stream. */
CUstream keep_busy(void);

void ask_about_calls(void);
void ask_about_contexts(void);
void ask_about_memory(void);
void ask_about_costs(void);

#endif
