"""What the jobs share."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

MIB = 1 << 20


def tensor(size: int, device: str = "cuda") -> Any:
    return torch.empty(size, dtype=torch.uint8, device=device)


def network(device: str = "cuda") -> Any:
    layers = torch.nn.Linear(63, 250), torch.nn.ReLU(), torch.nn.Linear(250, 63)
    return torch.nn.Sequential(*layers).to(device)


def train(model: Any, steps: int = 2, device: str = "cuda") -> None:
    """Has no optimizer, since the first one takes seconds to import the compiler."""
    for _ in range(steps):
        model(torch.randn(7, 63, device=device)).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad
        model.zero_grad()


@contextmanager
def stalled(stream: Any) -> Iterator[None]:
    """Nothing that is queued on the stream meanwhile can finish."""
    libc, driver = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
    semaphore, handle = (ctypes.c_long * 4)(), ctypes.c_void_p(stream.cuda_stream)
    assert libc.sem_init(semaphore, 0, 0) == 0
    assert driver.cuLaunchHostFunc(handle, libc.sem_wait, semaphore) == 0
    try:
        yield
    finally:
        libc.sem_post(semaphore)
        stream.synchronize()
