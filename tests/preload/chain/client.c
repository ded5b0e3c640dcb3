/* Makes three allocations by the route that it is given: "runtime", "driver" or "dlsym". It is
 * built both as a program, and as a library for a program to load in a scope of its own. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

bool take_memory(const char *route);

bool take_memory(const char *route)
{
    __typeof__(cuMemAlloc) *allocate = cuMemAlloc;
    bool succeeded = cudaFree(NULL) == cudaSuccess;

    if (strcmp(route, "dlsym") == 0)
        allocate = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    for (size_t size = 100 * MIB; size <= 300 * MIB && succeeded; size += 100 * MIB) {
        CUdeviceptr address;
        void *pointer;

        succeeded = strcmp(route, "runtime") == 0 ? cudaMalloc(&pointer, size) == cudaSuccess
                                                  : allocate(&address, size) == CUDA_SUCCESS;
    }
    return succeeded;
}

int main(int count, char **arguments)
{
    return count != 2 || !take_memory(arguments[1]);
}
