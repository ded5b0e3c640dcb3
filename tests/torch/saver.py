"""A job that pauses and resumes its tensors with torch_memory_saver, under a cap of 1 GiB."""

from typing import Any

import torch
from common import MIB, tensor
from job import save_trace
from torch_memory_saver import torch_memory_saver as saver


def _fits(size: int) -> bool:
    try:
        tensor(size)
    except torch.cuda.OutOfMemoryError:
        return False
    torch.cuda.empty_cache()
    return True


def pause_and_resume() -> dict[str, Any]:
    with saver.region(enable_cpu_backup=True):
        weights = tensor(64 * MIB)
    weights[:4].copy_(torch.arange(4, dtype=torch.uint8))
    with saver.region(tag="cache"):
        cache = tensor(600 * MIB)

    fits = {}
    for stage, change in ("running", None), ("paused", saver.pause), ("resumed", saver.resume):
        if change:
            change()
        save_trace(f"{stage}.trace")
        fits[stage] = _fits(700 * MIB)
    del cache
    return {"fits": fits, "values": weights[:4].tolist()}
