/* Entry points. One EXPORT line defines a symbol and its row in the table behind cuGetProcAddress,
 * so the two cannot disagree:
 *
 *     EXPORT(cuMemFree, _v2, 3020, free_memory(address), CUdeviceptr address)
 *
 * The fields are the base name, the symbol's suffix, the version that introduced the variant
 * (cudaTypedefs.h), the expression that serves it, and the parameters, which the compiler checks
 * against cuda.h. The expression runs under the lock, unless the call was refused. */
#ifndef GPUSIM_ENTRY_H
#define GPUSIM_ENTRY_H

#include "sim/driver/common.h"

enum entry_flags {
    ENTRY_PER_THREAD = 1, /* Stream 0 is the per-thread stream. */
    ENTRY_ANY_TIME = 2,   /* Works before cuInit. */
};

struct entry {
    const char *base_name;
    void (*function)(void);
    int version;
    unsigned flags;
    uint64_t calls;
};

/* Takes the lock and counts the call. An error refuses it; entry_leave follows either way. */
CUresult entry_enter(struct entry *entry);
CUresult entry_leave(CUresult result);

/* Whether a call may skip entry_enter: the driver is up and no failure is armed. Lock-free. */
bool entry_is_unhindered(void);

#define EXPORTED __attribute__((visibility("default")))

/* Marks a parameter that the simulator ignores. */
#define UNUSED __attribute__((unused))

#define ENTRY_ROW_FOR(function, base, symbol, version, flags)                                   \
    static struct entry symbol##_since_##version = {#base, (void (*)(void))(function), version, \
                                                    flags, 0};                                  \
    __attribute__((used, section("gpusim_entries"))) static struct entry *symbol##_link =       \
        &symbol##_since_##version;

#define ENTRY_ROW(base, symbol, ...) ENTRY_ROW_FOR(symbol, base, symbol, __VA_ARGS__)

#define EXPORT_WITH(flags, base, symbol, version, call, ...)            \
    EXPORTED CUresult symbol(__VA_ARGS__);                              \
    ENTRY_ROW(base, symbol, version, flags)                             \
    CUresult symbol(__VA_ARGS__)                                        \
    {                                                                   \
        CUresult refusal = entry_enter(&symbol##_since_##version);      \
        return entry_leave(refusal != CUDA_SUCCESS ? refusal : (call)); \
    }

#define EXPORT(base, suffix, ...) EXPORT_WITH(0, base, base##suffix, __VA_ARGS__)

#define EXPORT_ANY_TIME(base, suffix, ...) \
    EXPORT_WITH(ENTRY_ANY_TIME, base, base##suffix, __VA_ARGS__)

/* A call and its _v2, where they behave alike. */
#define EXPORT_V2(base, first_version, second_version, ...) \
    EXPORT(base, , first_version, __VA_ARGS__)              \
    EXPORT(base, _v2, second_version, __VA_ARGS__)

/* A call that takes a stream, and its per-thread variant. */
#define EXPORT_PTSZ(base, suffix, ...) \
    EXPORT(base, suffix, __VA_ARGS__)  \
    EXPORT_WITH(ENTRY_PER_THREAD, base, base##suffix##_ptsz, __VA_ARGS__)

/* A call that uses the default stream, and its per-thread variant. */
#define EXPORT_PTDS(base, suffix, ...) \
    EXPORT(base, suffix, __VA_ARGS__)  \
    EXPORT_WITH(ENTRY_PER_THREAD, base, base##suffix##_ptds, __VA_ARGS__)

#endif
