"""Jobs that allocate in the backward pass. The tests know a tensor by its size."""

from contextlib import suppress
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint


class Scratch(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Any, fails: bool) -> Any:
        context.fails = fails
        return values.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        torch.empty(7001, dtype=torch.uint8, device="cuda")  # in the custom function
        if context.fails:
            raise ValueError
        return gradient, None


def _leaf(floats: int) -> Any:
    return torch.ones(floats, device="cuda", requires_grad=True)


def built_in(threads: str) -> None:
    with torch.autograd.set_multithreading_enabled(threads == "threads"):
        first, second = _leaf(1001).sin().sum(), _leaf(1002).exp().sum()
        first.backward()  # the first pass
        second.backward()  # the second pass


def custom(threads: str) -> None:
    with torch.autograd.set_multithreading_enabled(threads == "threads"):
        Scratch.apply(_leaf(1), False).backward()


def reentrant(threads: str) -> None:
    def block(values: Any) -> Any:
        return values.sin()  # the checkpointed block

    with torch.autograd.set_multithreading_enabled(threads == "threads"):
        loss = checkpoint(block, _leaf(1003).exp(), use_reentrant=True).sum()
        loss.backward()  # the checkpointed pass


def after_exception(threads: str) -> None:
    def at_depth(depth: int) -> Any:
        """Each level takes room on the native stack, so some reach below where the node ran."""
        if depth:
            return next(map(at_depth, [depth - 1]))
        return torch.empty(7002, dtype=torch.uint8, device="cuda")  # after the exception

    with torch.autograd.set_multithreading_enabled(threads == "threads"):
        with suppress(ValueError):
            Scratch.apply(_leaf(1), True).backward()
        for depth in 0, 1, 10, 100:
            at_depth(depth)
        _leaf(1004).sin().sum().backward()  # the pass after the exception


def with_large_gradient() -> None:
    """The backward pass has to get a segment of its own."""
    torch.empty(1 << 24, device="cuda", requires_grad=True).sum().backward()
