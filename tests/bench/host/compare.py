"""Times the host heap beside glibc and its peers. Usage: compare.py BUILD [WORKLOAD...].

Each allocator has one live process, and they take turns step by step on the same cores. A ratio is
the median over those rounds, so a noisy neighbour affects all alike.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import targets
from targets import Result
from workers import Allocator, Worker, find_allocators

JOBS = Path(__file__).with_name("jobs.py")


@dataclass
class Workload:
    name: str
    target: Callable[[list[Result]], Iterator[str]]
    is_python: bool = False
    rounds: int = 25
    warm_up: int = 2
    cores: int = 1
    settings: dict[str, str] = field(default_factory=dict)
    forks: bool = False  # its memory is the peak anonymous PSS of the process tree
    pause: float | None = None  # it runs once, and its memory is the RSS gained, this much later
    wakes: bool = False  # it takes a second step after the pause

    def start(self, build: Path, allocator: Allocator) -> Worker:
        program = [sys.executable, JOBS] if self.is_python else [build / "tests/host-loops"]
        return Worker(allocator, [*map(str, program), self.name], self.settings)


WORKLOADS = [
    Workload("cnn", targets.training, is_python=True, rounds=5),
    Workload("transformer", targets.training, is_python=True, rounds=7),
    Workload("transformer-2", targets.training, is_python=True, rounds=7, cores=2),
    Workload("loader", targets.lean_tree, is_python=True, rounds=3, warm_up=1, cores=2, forks=True),
    Workload("numpy", targets.training, is_python=True, rounds=15),
    Workload(
        "objects", targets.level, is_python=True, rounds=9, settings={"PYTHONMALLOC": "malloc"}
    ),
    Workload("pairs", targets.level),
    Workload("random-small", targets.level),
    Workload("random-medium", targets.level),
    Workload("random-large", targets.ahead),
    Workload("cross-thread", targets.level, cores=2),
    Workload("realloc", targets.ahead, rounds=3, warm_up=1),
    Workload("start-up", targets.unnoticed),
    Workload("burst", targets.burst_returned, pause=15, wakes=True),
    Workload("burst-trim", targets.burst_returned, pause=0),
    Workload("untouched", targets.costless, pause=0),
    Workload("sparse", targets.near_glibc, pause=0),
    Workload("idle-threads", targets.near_glibc, pause=15),
    Workload("idle-trim", targets.near_glibc, pause=0),
]


def take_turns(build: Path, allocators: list[Allocator], workload: Workload) -> list[Result]:
    workers = [workload.start(build, allocator) for allocator in allocators]
    for worker in workers:
        worker.prepare(workload.cores)

    rounds = [
        [worker.step(watch_tree=workload.forks) for worker in workers]
        for _ in range(workload.warm_up + workload.rounds)
    ][workload.warm_up :]
    results = []
    for i, worker in enumerate(workers):
        nanoseconds = statistics.median(row[i] for row in rounds)
        ratio = statistics.median(row[i] / row[0] for row in rounds)
        memory = worker.peak_tree_pss if workload.forks else worker.status("VmHWM")
        results.append(Result(worker.allocator.name, nanoseconds, ratio, memory))
        worker.finish()
    return results


def run_once(build: Path, allocator: Allocator, workload: Workload) -> Result:
    worker = workload.start(build, allocator)
    worker.prepare(workload.cores)
    before = worker.status("RssAnon")
    worker.step()
    time.sleep(workload.pause or 0)
    if workload.wakes:
        worker.step()
    gain = worker.status("RssAnon") - before
    worker.finish()
    return Result(allocator.name, 0, 0, gain)


def duration(nanoseconds: float) -> str:
    for unit, size in ("s", 1e9), ("ms", 1e6), ("us", 1e3):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def measure(build: Path, allocators: list[Allocator], workload: Workload) -> None:
    if workload.pause is None:
        row = take_turns(build, allocators, workload)
        times = [duration(row[0].nanoseconds), *(f"{result.ratio:.2f}" for result in row[1:])]
        cells = [f"{t} / {result.mebibytes:.0f}" for t, result in zip(times, row, strict=True)]
    else:
        # These run one at a time, for their size, and a wait for each peer would take minutes.
        chosen = allocators[:2] if workload.pause else allocators
        row = [run_once(build, allocator, workload) for allocator in chosen]
        cells = [f"{result.mebibytes:.0f}" for result in row]
    print_row(workload.name, cells)
    for verdict in workload.target(row):
        print(f"    {verdict}", flush=True)


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:14}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def main() -> None:
    names = [workload.name for workload in WORKLOADS]
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(names):
        sys.exit(f"usage: compare.py BUILD [WORKLOAD...], from {', '.join(names)}")
    build = Path(sys.argv[1]).resolve()
    allocators = find_allocators(build)

    for allocator in allocators[2::2]:
        print(f"{allocator.name} is {allocator.library}")
    print("Host heap: time (the others' as a multiple of gpupool's) / memory in MiB; + is tuned")
    print_row("", [allocator.name for allocator in allocators])
    for workload in WORKLOADS:
        if workload.name in (sys.argv[2:] or names):
            measure(build, allocators, workload)


if __name__ == "__main__":
    main()
