"""PyTorch's own CUDA tensors, from the pools."""

import ctypes

import pytest
import torch

import gpupool

MIB = 1 << 20


def tensor(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def is_reused_while_a_stream_is_stalled(is_recorded):
    libc, driver = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
    semaphore, side = (ctypes.c_long * 4)(), torch.cuda.Stream()
    assert libc.sem_init(semaphore, 0, 0) == 0
    first = tensor(8 * MIB)
    address = first.data_ptr()
    if is_recorded:
        first.record_stream(side)
    assert driver.cuLaunchHostFunc(ctypes.c_void_p(side.cuda_stream), libc.sem_wait, semaphore) == 0
    del first
    is_reused = tensor(8 * MIB).data_ptr() == address
    libc.sem_post(semaphore)
    side.synchronize()
    torch.cuda.empty_cache()
    return is_reused


gpupool.use_in_torch()
assert torch.cuda.get_allocator_backend() == "pluggable"

numbers = torch.arange(MIB, dtype=torch.int32)
uploaded = numbers.cuda()
gpupool.use_in_torch()
assert gpupool.stats().live == 4 * MIB
assert torch.equal(uploaded.cpu(), numbers)
assert tensor(0).numel() == 0

del uploaded
assert gpupool.stats().live == 0 < gpupool.stats().reserved
torch.cuda.empty_cache()
assert gpupool.stats().reserved == 0

assert is_reused_while_a_stream_is_stalled(is_recorded=False)
assert not is_reused_while_a_stream_is_stalled(is_recorded=True)

with pytest.raises(RuntimeError, match="out of memory"):
    tensor(gpupool.stats().limit + 1)
kept = tensor(MIB)
print(gpupool.is_preloaded(), gpupool.stats().live)
