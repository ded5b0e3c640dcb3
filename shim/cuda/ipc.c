/* Hooks that share memory between processes. */
#include "shim/cuda/hook.h"

/* Given a pointer inside a chunk, the driver would return the chunk's handle without a word. */
static CUresult export_block(CUdeviceptr address, const struct call *call)
{
    struct placement placement;
    enum whereabouts whereabouts = devices_locate(address, &placement);

    if (whereabouts == IN_FREE_MEMORY)
        return CUDA_ERROR_INVALID_VALUE;
    if (whereabouts == OUTSIDE_POOLS || placement.block.address == placement.chunk_address)
        return call->make(call);
    warn_once("a pooled block can't be shared with another process; set GPUPOOL_POOL=async,host");
    return CUDA_ERROR_INVALID_VALUE;
}

EXPORT CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return HOOK(cuIpcGetMemHandle, (handle, address), export_block(address, CALL));
}
