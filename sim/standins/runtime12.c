/* The calls of CUDA 12's runtime, in terms of those that replaced them in CUDA 13. */
#include "sim/runtime/runtime.h"

#include <stddef.h>
#include <string.h>

#define LOOK_UP_VERSION 12000
#define PROPERTIES_SIZE 1032

#define START(member) offsetof(struct cudaDeviceProp, member)
#define END(member) (START(member) + sizeof((struct cudaDeviceProp *)NULL)->member)

/* CUDA 13 removed members from cudaDeviceProp. These are the ranges of members that it kept, with
 * their offsets in CUDA 12. The limits of textures and surfaces are all 0, and are left out. */
static const struct {
    size_t start;
    size_t end;
    size_t old_start;
} kept[] = {
    {START(name), END(maxGridSize), 0},
    {START(totalConstMem), END(texturePitchAlignment), 352},
    {START(multiProcessorCount), END(multiProcessorCount), 388},
    {START(integrated), END(canMapHostMemory), 396},
    {START(surfaceAlignment), END(unifiedAddressing), 568},
    {START(memoryBusWidth), END(localL1CacheSupported), 612},
    {START(sharedMemPerMultiprocessor), END(hostNativeAtomicSupported), 640},
    {START(pageableMemoryAccess), END(cooperativeLaunch), 672},
    {START(sharedMemPerBlockOptin), END(unifiedFunctionPointers), 696},
};

/* The removed members that are not 0. */
static const struct {
    enum cudaDeviceAttr attribute;
    size_t old_start;
} removed[] = {
    {cudaDevAttrClockRate, 348},
    {cudaDevAttrGpuOverlap, 384},
    {cudaDevAttrMemoryClockRate, 608},
};

static cudaError_t get_properties(char *old, int device)
{
    struct cudaDeviceProp current;
    cudaError_t error = old ? cudaGetDeviceProperties(&current, device) : cudaErrorInvalidValue;
    if (error != cudaSuccess)
        return error;
    memset(old, 0, PROPERTIES_SIZE);
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        memcpy(old + kept[i].old_start, (char *)&current + kept[i].start,
               kept[i].end - kept[i].start);
    for (size_t i = 0; i < sizeof removed / sizeof *removed && error == cudaSuccess; i++) {
        void *member = old + removed[i].old_start;
        error = cudaDeviceGetAttribute(member, removed[i].attribute, device);
    }
    return error;
}

/* clang-format off */
EXPORT_WITHOUT_CONTEXT(cudaGetDeviceProperties_v2, get_properties(properties, device),
    void *properties, int device)
EXPORT(cudaStreamGetCaptureInfo_v2,
    cudaStreamGetCaptureInfo(stream, status, id, graph, nodes, NULL, count),
    cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
    cudaGraph_t *graph, const cudaGraphNode_t **nodes, size_t *count)
EXPORT_WITH(runtime_load, legacy, cudaGetDriverEntryPoint,
    cudaGetDriverEntryPointByVersion(name, function, LOOK_UP_VERSION, flags, status),
    const char *name, void **function, unsigned long long flags,
    enum cudaDriverEntryPointQueryResult *status)
