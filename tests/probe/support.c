#include "tests/probe/probe.h"

/* The driver compiles this. It watches the clock, so it ends whatever becomes of the host. */
static const char spin[] = ".version 6.0\n"
                           ".target sm_50\n"
                           ".address_size 64\n"
                           ".visible .entry spin() {\n"
                           "  .reg .u64 finish, now;\n"
                           "  .reg .pred early;\n"
                           "  mov.u64 finish, %globaltimer;\n"
                           "  add.u64 finish, finish, 500000000;\n"
                           "again:\n"
                           "  mov.u64 now, %globaltimer;\n"
                           "  setp.lt.u64 early, now, finish;\n"
                           "  @early bra again;\n"
                           "  ret;\n"
                           "}\n";

CUstream keep_busy(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUmodule module;
    CUfunction function;

    must(cuModuleLoadData(&module, spin));
    must(cuModuleGetFunction(&function, module, "spin"));
    must(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    return stream;
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;

    must(cuStreamCreate(&stream, flags));
    return stream;
}

CUmemoryPool default_pool(void)
{
    CUmemoryPool pool;

    must(cuDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

size_t free_bytes(void)
{
    size_t free, total;

    must(cuMemGetInfo(&free, &total));
    return free;
}

CUresult create(CUmemGenericAllocationHandle *handle, size_t size)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

    return cuMemCreate(handle, size, &properties, 0);
}

CUresult grant_access(CUdeviceptr address, size_t size)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    return cuMemSetAccess(address, size, &access, 1);
}

CUdeviceptr reserve(size_t size)
{
    CUdeviceptr address;

    must(cuMemAddressReserve(&address, size, 0, 0, 0));
    return address;
}

CUmemGenericAllocationHandle map_new(CUdeviceptr address, size_t size)
{
    CUmemGenericAllocationHandle handle;

    must(create(&handle, size));
    must(cuMemMap(address, size, 0, handle, 0));
    must(grant_access(address, size));
    return handle;
}
