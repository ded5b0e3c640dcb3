/* The two calls that PyTorch needs beyond the simulated runtime, to make and copy CUDA tensors. */
#include <cuda_runtime_api.h>

#include "base/compiler.h"

EXPORT cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){.name = "Simulated"};
    return cudaDeviceGetAttribute(&properties->major, cudaDevAttrComputeCapabilityMajor, device);
}

EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = *greatest = 0;
    return cudaSuccess;
}
