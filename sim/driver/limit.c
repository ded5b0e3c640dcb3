/* A context's limits. They are remembered, and take no memory. */
#include "sim/driver/context.h"
#include "sim/driver/entry.h"

static const size_t defaults[CU_LIMIT_MAX] = {
    [CU_LIMIT_STACK_SIZE] = 1024,
    [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20,
    [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20,
};

static CUresult find(CUlimit limit, size_t **value)
{
    struct context *context;
    TRY(context_for_memory(&context));
    TRY(require(limit < CU_LIMIT_MAX));
    *value = &context->limits[limit];
    return defaults[limit] ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

static CUresult set(CUlimit limit, size_t value)
{
    size_t *kept;
    TRY(find(limit, &kept));
    return ANSWER(kept, value);
}

static CUresult get(size_t *value, CUlimit limit)
{
    size_t *kept;
    TRY(find(limit, &kept));
    return ANSWER(value, *kept ? *kept : defaults[limit]);
}

/* clang-format off */
EXPORT(cuCtxSetLimit, , 3010, set(limit, value), CUlimit limit, size_t value)
EXPORT(cuCtxGetLimit, , 3010, get(value, limit), size_t *value, CUlimit limit)
