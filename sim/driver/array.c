/* Arrays and mipmapped arrays. They take the memory that their shape needs, and hold no data. */
#include "sim/driver/capture.h"
#include "sim/driver/consumer.h"
#include "sim/driver/entry.h"

#define MAX_EXTENT ((size_t)1 << 17)
#define WITHOUT_MEMORY (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

struct array {
    struct consumer consumer;
    CUDA_ARRAY3D_DESCRIPTOR shape;
};

static struct consumer_type arrays = {.table.object_size = sizeof(struct array)};
static struct consumer_type mipmaps = {.table.object_size = sizeof(struct array)};

/* 0 for the packed and planar formats, which are not simulated. */
static size_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static size_t at_level(size_t extent, unsigned level)
{
    return extent >> level ? extent >> level : 1;
}

/* Layers and faces are not halved, and the levels end at the first that is a single element. */
static size_t elements(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t total = 0;
    size_t in_level = 0;
    for (unsigned level = 0; in_level != 1 && (level == 0 || level < levels); level++) {
        in_level = at_level(shape->Width, level) * at_level(shape->Height, level) *
                   (layered ? 1 : at_level(shape->Depth, level));
        total += in_level;
    }
    return layered ? total * shape->Depth : total;
}

static CUresult create(struct consumer_type *type, void *handle,
                       const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    TRY(require(handle && shape && shape->Width > 0 && channel_bytes(shape->Format) > 0));
    TRY(require(shape->Width <= MAX_EXTENT && shape->Height <= MAX_EXTENT &&
                shape->Depth <= MAX_EXTENT));
    TRY(require(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4));
    TRY(capture_forbid_unsafe_call());
    size_t bytes = elements(shape, levels) * shape->NumChannels * channel_bytes(shape->Format);
    struct consumer *consumer;
    TRY(consumer_create(type, shape->Flags & WITHOUT_MEMORY ? 0 : bytes, &consumer));
    ((struct array *)consumer)->shape = *shape;
    *(void **)handle = consumer;
    return CUDA_SUCCESS;
}

static CUresult create_2d(CUarray *handle, const CUDA_ARRAY_DESCRIPTOR *flat)
{
    TRY(require(flat != NULL));
    CUDA_ARRAY3D_DESCRIPTOR shape = {.Width = flat->Width,
                                     .Height = flat->Height,
                                     .Format = flat->Format,
                                     .NumChannels = flat->NumChannels};
    return create(&arrays, handle, &shape, 1);
}

static CUresult describe(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray handle)
{
    const struct array *array = object_find(&arrays.table, handle);
    return array ? ANSWER(shape, array->shape) : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult describe_2d(CUDA_ARRAY_DESCRIPTOR *flat, CUarray handle)
{
    CUDA_ARRAY3D_DESCRIPTOR shape;
    TRY(describe(&shape, handle));
    TRY(require(flat && shape.Depth == 0));
    *flat = (CUDA_ARRAY_DESCRIPTOR){shape.Width, shape.Height, shape.Format, shape.NumChannels};
    return CUDA_SUCCESS;
}

/* clang-format off */
EXPORT(cuArrayCreate, _v2, 3020, create_2d(handle, shape),
    CUarray *handle, const CUDA_ARRAY_DESCRIPTOR *shape)
EXPORT(cuArray3DCreate, _v2, 3020, create(&arrays, handle, shape, 1),
    CUarray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape)
EXPORT(cuArrayGetDescriptor, _v2, 3020, describe_2d(shape, handle),
    CUDA_ARRAY_DESCRIPTOR *shape, CUarray handle)
EXPORT(cuArray3DGetDescriptor, _v2, 3020, describe(shape, handle),
    CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray handle)
EXPORT(cuArrayDestroy, , 2000, consumer_destroy(&arrays, handle), CUarray handle)
EXPORT(cuMipmappedArrayCreate, , 5000, create(&mipmaps, handle, shape, levels),
    CUmipmappedArray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
EXPORT(cuMipmappedArrayDestroy, , 5000, consumer_destroy(&mipmaps, handle), CUmipmappedArray handle)
