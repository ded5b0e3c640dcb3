#include "sim/driver/work.h"

#include "sim/driver/settings.h"

struct work *work_clone(const struct work *work)
{
    struct work *clone = new_record(sizeof *clone);
    *clone = *work;
    clone->next = NULL;
    allocation_hold(clone->target.allocation);
    allocation_hold(clone->source.allocation);
    return clone;
}

void work_destroy(struct work *work)
{
    allocation_drop(work->target.allocation);
    allocation_drop(work->source.allocation);
    if (work->staged)
        free(as_pointer(work->source.address));
    free(work);
}

size_t work_extent(const struct work *work, const struct operand *operand)
{
    size_t extent;
    if (__builtin_mul_overflow(work->height - 1, operand->pitch, &extent) ||
        __builtin_add_overflow(extent, work->width, &extent))
        return SIZE_MAX;
    return extent;
}

bool operand_holds_data(const struct operand *operand)
{
    const struct allocation *allocation = operand->allocation;
    return settings.data || !allocation || allocation_is_on_host(allocation) ||
           allocation->kind == ALLOCATION_MANAGED;
}

static bool is_gone(const struct work *work, const struct operand *operand)
{
    const struct allocation *allocation = operand->allocation;
    if (!allocation || allocation->released)
        return allocation != NULL;
    return allocation->kind == ALLOCATION_MAPPED &&
           !allocation_allows(allocation, operand->address, work_extent(work, operand), NULL,
                              CU_MEM_ACCESS_FLAGS_PROT_READ);
}

bool work_is_stalled(const struct work *work)
{
    if (work->kind != WORK_WAIT_VALUE || is_gone(work, &work->source))
        return false;
    uint32_t word = __atomic_load_n((uint32_t *)as_pointer(work->source.address), __ATOMIC_ACQUIRE);
    switch (work->condition) {
    case CU_STREAM_WAIT_VALUE_GEQ:
        return (int32_t)(word - work->value) < 0;
    case CU_STREAM_WAIT_VALUE_EQ:
        return word != work->value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (word & work->value) == 0;
    default:
        return ~(word | work->value) == 0;
    }
}

static char *row_of(const struct operand *operand, size_t row)
{
    return as_pointer(operand->address + row * operand->pitch);
}

/* Writes one element, and then doubles what is written. */
static void fill_row(char *row, const struct work *work)
{
    memcpy(row, &work->value, work->element_size);
    for (size_t done = work->element_size; done < work->width; done *= 2)
        memcpy(row + done, row, done < work->width - done ? done : work->width - done);
}

static CUresult touch_memory(const struct work *work)
{
    const struct operand *operands[] = {&work->target, &work->source};
    for (size_t i = 0; i < LENGTH(operands); i++) {
        if (is_gone(work, operands[i])) {
            violation("queued work reached freed memory", operands[i]->address);
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
    }
    if (work->kind != WORK_WRITE_VALUE && !operand_holds_data(&work->target))
        return CUDA_SUCCESS;
    for (size_t row = 0; row < work->height; row++) {
        char *target = row_of(&work->target, row);
        if (work->kind == WORK_COPY && !operand_holds_data(&work->source))
            memset(target, 0, work->width);
        else if (work->kind == WORK_COPY)
            memmove(target, row_of(&work->source, row), work->width);
        else if (work->kind == WORK_FILL)
            fill_row(target, work);
        else if (work->kind == WORK_WRITE_VALUE)
            __atomic_store_n((uint32_t *)target, work->value, __ATOMIC_RELEASE);
    }
    return CUDA_SUCCESS;
}

CUresult work_run(const struct work *work)
{
    if (work->kind == WORK_ALLOCATE)
        work->target.allocation->released = false;
    else if (work->kind == WORK_FREE)
        allocation_release(work->target.allocation);
    else
        return touch_memory(work);
    return CUDA_SUCCESS;
}
