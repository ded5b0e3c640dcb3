"""Jobs that each use one of PyTorch's features that depend on its own allocator."""

import os
import sysconfig
from pathlib import Path
from typing import Any

import torch
from common import MIB, network, tensor, train
from job import UnsupportedError


def statistics() -> dict[str, Any]:
    kept = tensor(3 * MIB + 1)
    return {
        "backend": torch.cuda.get_allocator_backend(),
        "allocated": torch.cuda.memory_allocated(kept.device),
        "summary": torch.cuda.memory_summary(),
    }


def snapshot() -> list[tuple[str, int, int]]:
    """Returns PyTorch's own history: the action, address and size of each entry."""
    torch.cuda.memory._record_memory_history(stacks="python")
    train(network())
    (history,) = torch.cuda.memory._snapshot()["device_traces"]
    torch.cuda.memory._record_memory_history(None)
    train(network())
    assert any(frame["name"] == "train" for entry in history for frame in entry["frames"])
    return [(entry["action"], entry["addr"], entry["size"]) for entry in history]


def graph() -> dict[str, Any]:
    model = network()
    with torch.cuda.stream(torch.cuda.Stream()):
        train(model)
    captured, source, target = torch.cuda.CUDAGraph(), tensor(4), tensor(4)
    with torch.cuda.graph(captured):
        train(model, steps=1)
        middle = tensor(4).copy_(source)
        target.copy_(middle)
    source.copy_(torch.tensor([1, 2, 3, 4], dtype=torch.uint8))
    captured.replay()
    facts = {"copied": target.tolist(), "pool": captured.pool(), "address": middle.data_ptr()}
    del captured, middle
    torch.cuda.empty_cache()
    train(model)
    return facts | {"version": torch.__version__}


def memory_pool() -> dict[str, Any]:
    if not hasattr(torch.cuda, "MemPool"):
        raise UnsupportedError("there is no MemPool")
    outside, pool = tensor(MIB), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = tensor(5 * MIB)
    facts = {"pool": pool.id, "segments": len(pool.snapshot())}
    facts |= {"inside": inside.data_ptr(), "outside": outside.data_ptr()}
    del inside, pool
    torch.cuda.empty_cache()
    return facts


def profiler() -> list[int]:
    """Returns the device memory that the profiler saw each call of `empty` take."""
    with torch.profiler.profile(profile_memory=True) as profile:
        tensor(3 * MIB)
    train(network())
    return [event.device_memory_usage for event in profile.events() if event.name == "aten::empty"]


def _double(inbox: Any, outbox: Any) -> None:
    shared = inbox.get()
    shared.copy_(shared.cpu() * 2)
    torch.cuda.synchronize()
    del shared
    outbox.put(None)


def sharing() -> list[float]:
    """Returns a tensor's values after another process has doubled them."""
    context = torch.multiprocessing.get_context("fork")
    inbox, outbox = context.Queue(), context.Queue()
    child = context.Process(target=_double, args=(inbox, outbox), daemon=True)
    child.start()
    neighbour, shared = tensor(1000), torch.arange(4.0).cuda()
    inbox.put(shared)
    outbox.get(timeout=120)
    child.join()
    assert child.exitcode == 0
    del neighbour
    return list(shared.tolist())


def compiled() -> int:
    """Returns how many graphs were recorded."""
    from torch._inductor.cudagraph_trees import get_manager

    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise UnsupportedError("Triton needs Python's headers, which are not installed")
    train(torch.compile(network(), mode="reduce-overhead"), steps=5)
    return len(list(get_manager(0, False).get_roots()))


def emptied_cache() -> list[tuple[int, int]]:
    """Leaves holes at the start, in the middle and at the end. Returns the ranges that remain."""
    tensor(400 * MIB)
    row = [tensor(40 * MIB) for _ in range(9)]
    del row[6:8], row[3], row[0]
    torch.cuda.empty_cache()
    row.append(tensor(60 * MIB))
    del row[1]
    torch.cuda.empty_cache()
    return [(part["address"], part["total_size"]) for part in torch.cuda.memory_snapshot()]


class _Pids(torch.utils.data.Dataset):
    """A worker drops its copy of a tensor, as its garbage collector might."""

    def __init__(self) -> None:
        self.inherited = tensor(MIB)

    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> int:
        self.inherited = None
        return os.getpid()


def data_loader() -> int:
    """Returns how many workers gave batches."""
    model, pids = network(), set()
    train(model)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "pin_memory": True}
    for batch in torch.utils.data.DataLoader(_Pids(), batch_size=2, **options):
        pids |= set(batch.cuda().tolist())
        train(model)
    return len(pids - {os.getpid()})
