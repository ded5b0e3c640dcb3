"""Python jobs for compare.py and the tests. Usage: jobs.py NAME.

It prints the library that serves malloc. Then each line of input runs a step, and is answered with
the nanoseconds that it took, and its result. The time is CPU time, unless the job is parallel.
"""

import ctypes
import functools
import importlib
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any


def malloc_library() -> str:
    """Find it by a sibling, since a Python that isn't position-independent has a malloc stub."""

    class Info(ctypes.Structure):
        _fields_ = [("path", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]

    process, info = ctypes.CDLL(None), Info()
    process.dladdr(process.posix_memalign, ctypes.byref(info))
    return str(info.path.decode())


def seeded_torch(threads: int = 1) -> Any:
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    return torch


def train(torch: Any, model: Any, batch: Callable[[], tuple[Any, Any]]) -> Iterator[float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    while True:
        inputs, labels = batch()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        yield loss.item()


def classifier(nn: Any) -> Any:
    layers = []
    for inputs, outputs in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def cnn() -> Iterator[float]:
    """Classify a batch of 64 images of 96 by 96."""
    torch = seeded_torch()
    model = classifier(torch.nn)
    labels = torch.arange(64) % 10
    colours = torch.randn(10, 3, 1, 1)[labels]
    return train(torch, model, lambda: (colours + torch.randn(64, 3, 96, 96), labels))


def loader() -> Iterator[float]:
    """Train for an epoch of 4 batches, cropped from larger pictures by two newly forked workers."""
    torch = seeded_torch()

    class Pictures:
        def __len__(self) -> int:
            return 4 * 16

        def __getitem__(self, index: int) -> tuple[Any, int]:
            picture = torch.full((3, 400 + index, 600), index, dtype=torch.uint8) / 255
            return (picture - picture.mean())[:, :96, :96].clone(), index % 10

    batches = torch.utils.data.DataLoader(
        Pictures(), 16, num_workers=2, multiprocessing_context="fork"
    )
    waiting: list[Any] = []
    steps = train(torch, classifier(torch.nn), waiting.pop)

    def epochs() -> Iterator[float]:
        while True:
            loss = 0.0
            for batch in batches:
                waiting.append(batch)
                loss += next(steps)
            yield loss

    return epochs()


def transformer(threads: int = 1) -> Iterator[float]:
    """Predict tokens, in batches whose length changes at every step."""
    torch = seeded_torch(threads)
    nn = torch.nn
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(8000, 128), *layers, nn.Linear(128, 8000))

    def batch() -> tuple[Any, Any]:
        tokens = torch.randint(8000, (16, int(torch.randint(64, 256, ()))))
        return tokens[:, :-1], tokens[:, 1:]

    return train(torch, model, batch)


def numpy_temporaries() -> Iterator[float]:
    """Evaluate expressions over arrays of 8 to 48 MiB."""
    numpy = importlib.import_module("numpy")
    generator = numpy.random.default_rng(0)
    source = generator.random(6 << 20)
    while True:
        total = 0.0
        for _ in range(4):
            x = source[: generator.integers(1 << 20, len(source))]
            centred = x - x.mean()
            total += float((numpy.maximum(centred, 0) * x + centred * centred).sum())
        yield total


def object_churn() -> Iterator[float]:
    """Build, serialise and drop small objects, keeping a changing sample alive."""
    generator = random.Random(0)
    kept: list[Any] = [None] * 50_000
    while True:
        rows = [{"id": i, "name": f"row {i}", "tags": [i / 3] * (i % 7)} for i in range(20_000)]
        for row in json.loads(json.dumps(rows))[::4]:
            kept[generator.randrange(len(kept))] = row
        yield sum(row["id"] for row in kept[:1000] if row)


JOBS: dict[str, Callable[[], Iterator[float]]] = {
    "cnn": cnn,
    "transformer": transformer,
    "transformer-2": functools.partial(transformer, threads=2),
    "loader": loader,
    "numpy": numpy_temporaries,
    "objects": object_churn,
}
PARALLEL = {"transformer-2", "loader"}


def main() -> None:
    steps = JOBS[sys.argv[1]]()
    clock = time.monotonic_ns if sys.argv[1] in PARALLEL else time.process_time_ns
    print(malloc_library(), flush=True)
    for _ in sys.stdin:
        start = clock()
        result = next(steps)
        print(clock() - start, repr(result), flush=True)


if __name__ == "__main__":
    main()
