/* A device's properties, gathered from the driver's attributes. */
#include "sim/runtime/runtime.h"

/* The members that are not 0 on the simulated device. */
/* clang-format off */
#define PROPERTIES(X)                                                                              \
    X(major, COMPUTE_CAPABILITY_MAJOR) X(minor, COMPUTE_CAPABILITY_MINOR)                          \
    X(multiProcessorCount, MULTIPROCESSOR_COUNT) X(warpSize, WARP_SIZE)                            \
    X(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK)                                                   \
    X(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR)                                 \
    X(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR)                                   \
    X(maxThreadsDim[0], MAX_BLOCK_DIM_X) X(maxThreadsDim[1], MAX_BLOCK_DIM_Y)                      \
    X(maxThreadsDim[2], MAX_BLOCK_DIM_Z) X(maxGridSize[0], MAX_GRID_DIM_X)                         \
    X(maxGridSize[1], MAX_GRID_DIM_Y) X(maxGridSize[2], MAX_GRID_DIM_Z)                            \
    X(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK)                                              \
    X(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)                                   \
    X(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)                            \
    X(regsPerBlock, MAX_REGISTERS_PER_BLOCK)                                                       \
    X(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR)                                     \
    X(totalConstMem, TOTAL_CONSTANT_MEMORY) X(l2CacheSize, L2_CACHE_SIZE)                          \
    X(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH) X(memPitch, MAX_PITCH) X(pciBusID, PCI_BUS_ID)      \
    X(textureAlignment, TEXTURE_ALIGNMENT) X(texturePitchAlignment, TEXTURE_PITCH_ALIGNMENT)       \
    X(asyncEngineCount, ASYNC_ENGINE_COUNT) X(concurrentKernels, CONCURRENT_KERNELS)               \
    X(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED)                                      \
    X(unifiedAddressing, UNIFIED_ADDRESSING) X(canMapHostMemory, CAN_MAP_HOST_MEMORY)              \
    X(hostRegisterSupported, HOST_REGISTER_SUPPORTED)                                              \
    X(canUseHostPointerForRegisteredMem, CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)                  \
    X(managedMemory, MANAGED_MEMORY) X(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS)         \
    X(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED) X(cooperativeLaunch, COOPERATIVE_LAUNCH)       \
    X(ipcEventSupported, IPC_EVENT_SUPPORTED)
/* clang-format on */

/* Keeps the first failure in `result`. */
static int attribute(CUdevice_attribute name, int device, CUresult *result)
{
    int value = 0;
    if (*result == CUDA_SUCCESS)
        *result = legacy.cuDeviceGetAttribute(&value, name, device);
    return value;
}

static CUresult get_properties(struct cudaDeviceProp *properties, int device)
{
    if (!properties)
        return CUDA_ERROR_INVALID_VALUE;
    *properties = (struct cudaDeviceProp){0};
    CUresult result = legacy.cuDeviceGetName(properties->name, sizeof properties->name, device);
    if (result == CUDA_SUCCESS)
        result = legacy.cuDeviceGetUuid(&properties->uuid, device);
    if (result == CUDA_SUCCESS)
        result = legacy.cuDeviceTotalMem(&properties->totalGlobalMem, device);
#define READ(member, name) \
    properties->member = attribute(CU_DEVICE_ATTRIBUTE_##name, device, &result);
    PROPERTIES(READ)
    return result;
}

/* clang-format off */
EXPORT_WITHOUT_CONTEXT(cudaGetDeviceProperties, get_properties(properties, device),
    struct cudaDeviceProp *properties, int device)
