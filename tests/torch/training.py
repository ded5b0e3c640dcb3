"""Jobs that train."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import torch
from common import MIB, network, stalled, tensor, train
from job import save_trace


def model(name: str) -> None:
    step = models.build(name)
    step()
    step()


def small() -> None:
    train(network())


def from_library() -> list[str]:
    """Returns the files of libc10_cuda that are loaded."""
    train(network())
    maps = Path("/proc/self/maps").read_text().splitlines()
    return sorted({line.split()[-1] for line in maps if line.endswith("/libc10_cuda.so")})


def two_streams() -> dict[str, int]:
    """The peak comes while the free of a tensor of 64 MiB and a byte is waiting for a stream."""
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        train(network())
    batch = tensor(64 * MIB + 1)
    first = batch.data_ptr()
    batch.record_stream(side)
    with stalled(side):
        del batch
        second = tensor(64 * MIB + 1).data_ptr()
        save_trace("stalled.trace")
    train(network())
    return {"first": first, "second": second, "side": side.cuda_stream}


def two_devices() -> None:
    front, back = network("cuda:0"), network("cuda:1")
    train(back, device="cuda:1")
    back(front(torch.randn(7, 63, device="cuda:0")).to("cuda:1")).sum().backward()
    assert front[0].weight.grad is not None


def two_threads() -> None:
    """Each makes its first call to CUDA at the same moment, for a device of its own."""
    barrier = threading.Barrier(2)

    def work(device: str) -> None:
        barrier.wait()
        first = tensor(MIB, device)
        train(network(device), steps=20, device=device)
        del first

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, ["cuda:0", "cuda:1"]))
