"""Plugging the pools into PyTorch and CuPy. Neither is imported until it is asked for."""

import gc
from typing import Any

from gpupool._library import Error, Status, address, last_error, load
from gpupool._pools import stats

_is_in_torch = False


def use_in_torch() -> None:
    """Has PyTorch take every CUDA tensor from the pools. Call it before PyTorch first uses CUDA."""
    global _is_in_torch  # noqa: PLW0603
    import torch

    if _is_in_torch:
        return
    if torch.version.cuda is None:
        raise Error(Status.UNSUPPORTED, "this PyTorch was built without CUDA")
    if torch.cuda.is_initialized():
        raise Error(Status.BUSY, "PyTorch has already used CUDA: call use_in_torch() before that")

    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        load()._name, "gpupool_torch_allocate", "gpupool_torch_free"
    )
    allocator.allocator().set_record_stream_fn(address("gpupool_torch_record_stream"))
    allocator.allocator().set_reset_fn(address("gpupool_torch_empty_cache"))
    torch.cuda.memory.change_current_allocator(allocator)
    _is_in_torch = True


def use_in_cupy() -> None:
    """Has CuPy take each array from the pools, from now on."""
    import cupy

    functions = address("gpupool_cupy_allocate"), address("gpupool_cupy_free")
    allocator = cupy.cuda.CFunctionAllocator(0, *functions, load())

    # CuPy would take a NULL for an array. Its own pool also collects garbage before it gives up.
    def allocate(size: int) -> Any:
        memory = allocator.malloc(size)
        if size and not memory.ptr:
            gc.collect()
            memory = allocator.malloc(size)
        if size and not memory.ptr:
            cause = last_error(Status.OUT_OF_MEMORY)
            held = stats(memory.device_id)
            raise cupy.cuda.memory.OutOfMemoryError(size, held.reserved, held.limit or 0) from cause
        return memory

    cupy.cuda.set_allocator(allocate)
