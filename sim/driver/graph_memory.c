#include "sim/driver/entry.h"
#include "sim/driver/gauge.h"
#include "sim/driver/graph.h"
#include "sim/driver/settings.h"
#include "sim/driver/window.h"

struct node_memory {
    struct allocation allocation;
    bool outstanding; /* Launched and not yet freed, which holds a reference. */
    bool has_free_node;
};

static struct gauge used[MAX_DEVICES];
static struct gauge reserved[MAX_DEVICES];

static struct node_memory *memory_of(const struct work *node)
{
    bool has_one = node->kind == WORK_ALLOCATE || node->kind == WORK_FREE;
    return has_one ? (struct node_memory *)node->target.allocation : NULL;
}

static void release_addresses(struct allocation *allocation)
{
    window_free(NO_DEVICE, allocation->base, allocation->size);
}

static void set_outstanding(struct node_memory *memory, bool outstanding)
{
    struct allocation *allocation = &memory->allocation;
    struct gauge *gauge = &used[allocation->device];
    if (memory->outstanding == outstanding)
        return;
    memory->outstanding = outstanding;
    if (outstanding) {
        gauge_set(gauge, gauge->current + allocation->size);
        allocation_hold(allocation);
    } else {
        gauge->current -= allocation->size;
        allocation_drop(allocation);
    }
}

CUresult graph_memory_allocate(CUdeviceptr *address, size_t size, CUdevice device,
                               struct stream *stream)
{
    CUdeviceptr base = size <= settings.memory ? window_allocate(NO_DEVICE, size) : 0;
    if (!base)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct allocation *allocation = new_record(sizeof(struct node_memory));
    *allocation = (struct allocation){.kind = ALLOCATION_GRAPH,
                                      .base = base,
                                      .size = size,
                                      .device = device,
                                      .release = release_addresses,
                                      .released = true};
    allocation_publish(allocation);
    stream_submit(stream, &(struct work){.kind = WORK_ALLOCATE, .target.allocation = allocation});
    allocation_drop(allocation);
    return ANSWER(address, base);
}

CUresult graph_memory_free(struct allocation *allocation, struct stream *stream)
{
    struct node_memory *memory = (struct node_memory *)allocation;
    bool by_node = stream && stream->capture;
    TRY(require(by_node ? !memory->has_free_node : memory->outstanding));
    if (stream)
        stream_submit(stream, &(struct work){.kind = WORK_FREE, .target.allocation = allocation});
    else
        allocation_release(allocation);
    if (by_node)
        memory->has_free_node = true;
    else
        set_outstanding(memory, false);
    return CUDA_SUCCESS;
}

CUresult graph_memory_reserve(const struct work *nodes)
{
    int64_t change[MAX_DEVICES] = {0};
    for (const struct work *node = nodes; node; node = node->next) {
        const struct node_memory *memory = memory_of(node);
        if (!memory || (node->kind == WORK_ALLOCATE && memory->outstanding))
            continue;
        CUdevice device = memory->allocation.device;
        int64_t size = (int64_t)memory->allocation.size;
        change[device] += node->kind == WORK_ALLOCATE ? size : -size;
        if (change[device] > 0)
            TRY(gauge_grow(&reserved[device], device,
                           used[device].current + (uint64_t)change[device]));
    }
    return CUDA_SUCCESS;
}

static bool allocates(const struct work *nodes, const struct node_memory *memory)
{
    for (const struct work *node = nodes; node; node = node->next)
        if (node->kind == WORK_ALLOCATE && memory_of(node) == memory)
            return true;
    return false;
}

CUresult graph_memory_launch(const struct work *nodes, bool free_first)
{
    for (const struct work *node = nodes; node; node = node->next) {
        if (node->kind == WORK_ALLOCATE)
            TRY(require(free_first || !memory_of(node)->outstanding));
        if (node->kind == WORK_FREE)
            TRY(require(memory_of(node)->outstanding || allocates(nodes, memory_of(node))));
    }
    TRY(graph_memory_reserve(nodes));
    for (const struct work *node = nodes; node; node = node->next)
        if (memory_of(node))
            set_outstanding(memory_of(node), node->kind == WORK_ALLOCATE);
    return CUDA_SUCCESS;
}

static CUresult trim(CUdevice device)
{
    TRY(device_check(device));
    gauge_shrink(&reserved[device], device, used[device].current);
    return CUDA_SUCCESS;
}

static CUresult get_attribute(CUdevice device, CUgraphMem_attribute attribute, uint64_t *bytes)
{
    TRY(device_check(device));
    switch (attribute) {
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT:
        return ANSWER(bytes, used[device].current);
    case CU_GRAPH_MEM_ATTR_USED_MEM_HIGH:
        return ANSWER(bytes, used[device].high);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
        return ANSWER(bytes, reserved[device].current);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH:
        return ANSWER(bytes, reserved[device].high);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static CUresult set_attribute(CUdevice device, CUgraphMem_attribute attribute,
                              const uint64_t *bytes)
{
    TRY(device_check(device));
    if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH)
        return gauge_reset_high(&used[device], bytes);
    TRY(require(attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH));
    return gauge_reset_high(&reserved[device], bytes);
}

/* clang-format off */
EXPORT(cuDeviceGraphMemTrim, , 11040, trim(device), CUdevice device)
EXPORT(cuDeviceGetGraphMemAttribute, , 11040, get_attribute(device, attribute, value),
    CUdevice device, CUgraphMem_attribute attribute, void *value)
EXPORT(cuDeviceSetGraphMemAttribute, , 11040, set_attribute(device, attribute, value),
    CUdevice device, CUgraphMem_attribute attribute, void *value)
