/* Questions about an address. */
#include "sim/driver/context.h"
#include "sim/driver/entry.h"
#include "sim/driver/pool.h"

#define NO_ORDINAL (-2)

static CUresult get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct context *context;
    TRY(context_for_memory(&context));
    const struct allocation *allocation = allocation_containing(address);
    if (!allocation)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = allocation->base;
    if (size)
        *size = allocation->size;
    return CUDA_SUCCESS;
}

static CUresult find_on_host(void *pointer, const struct allocation **allocation)
{
    struct context *context;
    TRY(context_for_memory(&context));
    *allocation = allocation_containing(as_address(pointer));
    return require(*allocation && allocation_is_on_host(*allocation));
}

static CUresult get_device_pointer(CUdeviceptr *address, void *pointer, unsigned flags)
{
    const struct allocation *allocation;
    TRY(find_on_host(pointer, &allocation));
    TRY(require(flags == 0));
    return ANSWER(address, as_address(pointer));
}

/* With unified addressing, all pinned memory is mapped. */
static CUresult get_host_flags(unsigned *flags, void *pointer)
{
    const struct allocation *allocation;
    TRY(find_on_host(pointer, &allocation));
    return ANSWER(flags, allocation->flags | CU_MEMHOSTALLOC_DEVICEMAP);
}

static unsigned access_flags(const struct allocation *allocation, CUdeviceptr address)
{
    struct context *context;
    if (context_find(NULL, &context) != CUDA_SUCCESS)
        return CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
    if (allocation_allows(allocation, address, 1, context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
        return CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
    return allocation_allows(allocation, address, 1, context, CU_MEM_ACCESS_FLAGS_PROT_READ);
}

/* An address that the driver doesn't know has the attributes of an empty allocation. */
static CUresult describe(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    static const struct allocation nothing = {.kind = ALLOCATION_IMPORTED, .device = NO_ORDINAL};
    const struct allocation *known = allocation_containing(address);
    const struct allocation *allocation = known ? known : &nothing;
    bool on_host = allocation_is_on_host(allocation);
    bool managed = allocation->kind == ALLOCATION_MANAGED;
    CUmemorytype type = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    uint64_t *wide = data;
    unsigned *narrow = data;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(wide, as_address(allocation->context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(narrow, known ? type : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(wide, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(wide, on_host || managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(narrow, allocation->synchronous_operations);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(wide, allocation->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(narrow, managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER((int *)data, allocation->device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(narrow, allocation->kind == ALLOCATION_DEVICE);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(wide, allocation->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(wide, allocation->size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(narrow, known != NULL);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(wide, CU_MEM_HANDLE_TYPE_NONE);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(narrow, 0);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return ANSWER(narrow, access_flags(known, address));
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(wide, as_address(pool_of(allocation)));
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static CUresult get_attribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    TRY(require(allocation_containing(address) != NULL));
    TRY(describe(data, attribute, address));
    return require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || *(uint64_t *)data != 0);
}

static CUresult get_attributes(unsigned count, const CUpointer_attribute *attributes, void **data,
                               CUdeviceptr address)
{
    TRY(require(attributes && data));
    for (unsigned i = 0; i < count; i++)
        TRY(describe(data[i], attributes[i], address));
    return CUDA_SUCCESS;
}

static CUresult set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct allocation *allocation = allocation_containing(address);
    TRY(require(value && allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS));
    allocation->synchronous_operations = *(const unsigned *)value != 0;
    return CUDA_SUCCESS;
}

/* clang-format off */
EXPORT(cuMemGetAddressRange, _v2, 3020, get_range(base, size, address),
    CUdeviceptr *base, size_t *size, CUdeviceptr address)
EXPORT(cuMemHostGetDevicePointer, _v2, 3020, get_device_pointer(address, pointer, flags),
    CUdeviceptr *address, void *pointer, unsigned flags)
EXPORT(cuMemHostGetFlags, , 2030, get_host_flags(flags, pointer), unsigned *flags, void *pointer)
EXPORT(cuPointerGetAttribute, , 4000, get_attribute(data, attribute, address),
    void *data, CUpointer_attribute attribute, CUdeviceptr address)
EXPORT(cuPointerGetAttributes, , 7000, get_attributes(count, attributes, data, address),
    unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address)
EXPORT(cuPointerSetAttribute, , 6000, set_attribute(value, attribute, address),
    const void *value, CUpointer_attribute attribute, CUdeviceptr address)
