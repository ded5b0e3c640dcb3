#include "sim/driver/consumer.h"

#include "sim/driver/context.h"
#include "sim/driver/device.h"

static struct consumer_type *types;

CUresult consumer_create(struct consumer_type *type, size_t bytes, struct consumer **consumer)
{
    struct context *context;
    TRY(context_for_memory(&context));
    TRY(device_charge(context->device, bytes));
    if (!type->table.start) {
        type->next = types;
        types = type;
    }
    *consumer = object_create(&type->table, context);
    (*consumer)->device = context->device;
    (*consumer)->bytes = bytes;
    return CUDA_SUCCESS;
}

CUresult consumer_destroy(struct consumer_type *type, void *handle)
{
    struct consumer *consumer = object_find(&type->table, handle);
    if (!consumer)
        return CUDA_ERROR_INVALID_HANDLE;
    if (type->finish)
        type->finish(consumer);
    device_refund(consumer->device, consumer->bytes);
    object_destroy(&type->table, consumer);
    return CUDA_SUCCESS;
}

void consumers_end_context(const struct context *context)
{
    for (struct consumer_type *type = types; type; type = type->next)
        FOR_EACH_OBJECT (consumer, consumer, &type->table)
            if (consumer->object.context == context)
                consumer_destroy(type, consumer);
}
