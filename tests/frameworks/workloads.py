"""Small deterministic jobs for check.py. Usage: workloads.py NAME gpu|cpu.

The last line printed is JSON: a digest of the results, and the seconds taken after a warm-up. A job
that can't run here prints why, and exits with SKIPPED.
"""

import hashlib
import importlib
import itertools
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

SKIPPED = 77
WARM_UP_STEPS = 4
GPU_STEPS, CPU_STEPS = 200, 4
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
        for weights in model.parameters():
            weights.data -= LEARNING_RATE * weights.grad
        if step % 50 == 0:
            torch.cuda.empty_cache()
        yield loss.item()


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
    for job in (torch_training, torch_sharing, cupy_cached, cupy_uncached, jax_arrays)
}


def main() -> None:
    on_gpu = sys.argv[2] == "gpu"
    steps = JOBS[sys.argv[1]](on_gpu)
    results = list(itertools.islice(steps, WARM_UP_STEPS))
    start = time.perf_counter()
    results += itertools.islice(steps, GPU_STEPS if on_gpu else CPU_STEPS)
    seconds = time.perf_counter() - start
    del steps
    digest = hashlib.sha256(repr(results).encode()).hexdigest()
    print(json.dumps({"digest": digest, "seconds": seconds}))


if __name__ == "__main__":
    main()
