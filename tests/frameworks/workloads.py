"""Small deterministic jobs for check.py. Usage: workloads.py NAME gpu|simulator|cpu [TRACE].

The last line printed is JSON: a digest of the results, and the seconds taken after a warm-up. Given
TRACE, the preloaded library saves its trace there, and the JSON has PyTorch's statistics from the
same moment. A job that can't run here prints why, and exits with SKIPPED.
"""

import ctypes
import gc
import hashlib
import importlib
import itertools
import json
import math
import os
import random
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

SKIPPED = 77
WARM_UP_STEPS = 4
STEPS = {"gpu": 200, "simulator": 4, "cpu": 4}
ANSWER_SECONDS = 60
LEARNING_RATE = 0.01

# Yields each step's result.
Job = Callable[[bool], Iterator[Any]]


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(SKIPPED)


def load(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        skip(f"{name} is not installed")


def load_torch(on_gpu: bool) -> tuple[Any, str]:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch = load("torch")
    if on_gpu and not torch.version.cuda:
        skip("this PyTorch was built without CUDA")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    return torch, "cuda" if on_gpu else "cpu"


def upload_aside(torch: Any, batch: Any, side: Any) -> Any:
    """Allocates on one stream for use on another, as a prefetching loader does."""
    with torch.cuda.stream(side):
        batch = batch.pin_memory().to("cuda", non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    batch.record_stream(torch.cuda.current_stream())
    return batch


def descend(model: Any) -> None:
    for weights in model.parameters():
        weights.data -= LEARNING_RATE * weights.grad


def perceptron(torch: Any, device: str) -> Any:
    nn = torch.nn
    return nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).to(device)


def train_to_copy(model: Any, batch: Any) -> Any:
    """Takes a step, and returns its loss."""
    model.zero_grad()
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    descend(model)
    return loss.detach()


def torch_training(on_gpu: bool) -> Iterator[Any]:
    """Batches of changing size, and a cache that is emptied now and then."""
    torch, device = load_torch(on_gpu)
    nn, sizes = torch.nn, random.Random(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 14 * 14, 256), nn.GELU(), nn.Linear(256, 3)),
    ).to(device)
    side = torch.cuda.Stream() if on_gpu else None

    for step in itertools.count(1):
        batch = torch.randn(sizes.randrange(8, 512 if on_gpu else 32), 3, 32, 32)
        if on_gpu:
            batch = upload_aside(torch, batch, side)
        loss = (model(batch) - batch.mean((2, 3))).square().mean()
        model.zero_grad()
        loss.backward()
        descend(model)
        if step % 50 == 0:
            torch.cuda.empty_cache()
        yield loss.item()


def torch_transformer(on_gpu: bool) -> Iterator[Any]:
    """AdamW and mixed precision, on sequences of changing length."""
    torch, device = load_torch(on_gpu)
    attention, lengths = importlib.import_module("torch.nn.attention"), random.Random(0)
    layers = (torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4))
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    while True:
        batch = torch.randn(8, lengths.randrange(8, 256 if on_gpu else 16), 256, device=device)
        # The fused kernels' backward passes add in no fixed order.
        with attention.sdpa_kernel(attention.SDPBackend.MATH), torch.autocast(device):
            loss = (model(batch).float() - batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def torch_graphs(on_gpu: bool) -> Iterator[Any]:
    """A whole step is captured and replayed among other tensors, and now and then captured anew."""
    if not on_gpu:
        skip("graphs need a GPU")
    torch, device = load_torch(on_gpu)
    model, batch = perceptron(torch, device), torch.randn(64, 256, device=device)
    side, sizes = torch.cuda.Stream(), random.Random(0)

    while True:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                train_to_copy(model, batch)
        torch.cuda.current_stream().wait_stream(side)
        model.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            loss = train_to_copy(model, batch)
        for _ in range(50):
            batch.copy_(torch.randn(sizes.randrange(64, 8192), 256, device=device)[:64])
            graph.replay()
            yield loss.item()


def torch_compiled(on_gpu: bool) -> Iterator[Any]:
    """Inductor's kernels, in the graphs that it records itself."""
    if not on_gpu:
        skip("graphs need a GPU")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        skip("Triton needs Python's headers, which are not installed")
    torch, device = load_torch(on_gpu)
    load("triton")
    trees = importlib.import_module("torch._inductor.cudagraph_trees")
    model = torch.compile(perceptron(torch, device), mode="reduce-overhead")

    for step in itertools.count(1):
        torch.compiler.cudagraph_mark_step_begin()
        loss = train_to_copy(model, torch.randn(64, 256, device=device)).item()
        if step == WARM_UP_STEPS:
            assert list(trees.get_manager(0, False).get_roots()), "no graph was recorded"
        yield loss


def torch_out_of_memory(on_gpu: bool) -> Iterator[Any]:
    """Catches the error, and trains on."""
    if not on_gpu:
        skip("it needs a device to run out of")
    torch, device = load_torch(on_gpu)
    model, too_much = perceptron(torch, device), 2 * torch.cuda.mem_get_info()[1]

    for step in itertools.count():
        if step % 50 == 1:
            try:
                torch.empty(too_much, dtype=torch.uint8, device=device)
            except torch.cuda.OutOfMemoryError:
                pass
            else:
                raise AssertionError("twice the device's memory was allocated")
        yield train_to_copy(model, torch.randn(64, 256, device=device)).item()


def double_in_place(requests: Any, answers: Any) -> None:
    for tensor in iter(requests.get, None):
        answers.put(int(tensor.mul_(2).sum()))


def torch_sharing(on_gpu: bool) -> Iterator[Any]:
    """Another process writes to tensors of ours, and must leave their neighbours alone."""
    torch, device = load_torch(on_gpu)
    context = importlib.import_module("torch.multiprocessing").get_context("spawn")
    requests, answers, sizes = context.Queue(), context.Queue(), random.Random(0)
    worker = context.Process(target=double_in_place, args=(requests, answers), daemon=True)
    worker.start()
    try:
        while True:
            count = sizes.randrange(1, 1 << 20)
            neighbour, shared = (torch.arange(count, device=device) for _ in range(2))
            requests.put(shared)
            answer = answers.get(timeout=ANSWER_SECONDS)
            assert torch.equal(shared, 2 * neighbour)
            yield answer, int(neighbour.sum())
    finally:
        requests.put(None)
        worker.join(ANSWER_SECONDS)


def churn(arrays: Any) -> Iterator[Any]:
    """Arrays of several sizes and lifetimes. Integers, so no order of summing changes a result."""
    choices = random.Random(0)
    kept = [arrays.arange(1 << 10, dtype="uint32")] * 8
    while True:
        fresh = arrays.arange(choices.choice([3 << 8, 5 << 14, 1 << 20, 7 << 19]), dtype="uint32")
        mixed = fresh * 40503 + choices.choice(kept).sum(dtype="uint32")
        kept[choices.randrange(len(kept))] = mixed ^ (mixed >> 7)
        yield [int(array.sum(dtype="uint32")) for array in kept]


def cupy_cached(on_gpu: bool) -> Iterator[Any]:
    return churn(load("cupy" if on_gpu else "numpy"))


def cupy_uncached(on_gpu: bool) -> Iterator[Any]:
    if on_gpu:
        cupy = load("cupy")
        cupy.cuda.set_allocator(cupy.cuda.malloc_async)
    return cupy_cached(on_gpu)


def jax_arrays(on_gpu: bool) -> Iterator[Any]:
    if not on_gpu:
        os.environ["JAX_PLATFORMS"] = "cpu"
    jax = load("jax")
    if on_gpu and jax.default_backend() != "gpu":
        skip("this JAX has no GPU backend")
    return churn(jax.numpy)


JOBS: dict[str, Job] = {
    job.__name__: job
    for job in (
        *(torch_training, torch_transformer, torch_graphs, torch_compiled, torch_out_of_memory),
        *(torch_sharing, cupy_cached, cupy_uncached, jax_arrays),
    )
}


def save_trace(path: str) -> Any:
    """Returns PyTorch's statistics. Fails unless the library is preloaded."""
    gc.disable()
    statistics = load("torch").cuda.memory_stats(0)
    assert ctypes.CDLL(None).gpupool_save(path.encode()) == 0
    return statistics


def main(name: str, where: str, trace: str | None = None) -> None:
    steps = JOBS[name](where != "cpu")
    results = list(itertools.islice(steps, WARM_UP_STEPS))
    start = time.perf_counter()
    results += itertools.islice(steps, STEPS[where])
    seconds = time.perf_counter() - start
    statistics = save_trace(trace) if trace else None
    del steps

    # Two runs that end in NaN would agree, whatever else had gone wrong.
    assert all(math.isfinite(result) for result in results if isinstance(result, float))
    digest = hashlib.sha256(repr(results).encode()).hexdigest()
    print(json.dumps({"digest": digest, "seconds": seconds, "statistics": statistics}))


if __name__ == "__main__":
    main(*sys.argv[1:])
