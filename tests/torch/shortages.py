"""Jobs that run short of memory, when they have 1 GiB."""

import torch
from common import MIB, network, tensor, train


def absorbed() -> None:
    """The cache holds memory for another stream, and must give it back."""
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor(600 * MIB)
    tensor(700 * MIB)


def caught() -> str:
    try:
        tensor(2048 * MIB)
    except torch.cuda.OutOfMemoryError as error:
        train(network())
        return str(error)
    raise AssertionError("the tensor fitted")


def too_much() -> None:
    weights = [torch.empty(50 * MIB, device="cuda") for _ in range(3)]  # the weights
    cache = torch.empty(75 * MIB, device="cuda")  # the cache
    scores = torch.empty(100 * MIB, device="cuda")  # the scores
    del weights, cache, scores


def fragmented() -> None:
    """Half of one large segment is free, in gaps that are too small."""
    tensor(960 * MIB)
    row = [tensor(80 * MIB) for _ in range(12)]
    del row[::2]
    tensor(300 * MIB)


def leaking() -> None:
    model, history = network(), []
    for _ in range(1000):
        train(model, steps=1)
        history.append(torch.empty(5 * MIB, device="cuda"))  # the leak


def over_fraction(fraction: str) -> None:
    torch.cuda.set_per_process_memory_fraction(float(fraction))
    too_much()
