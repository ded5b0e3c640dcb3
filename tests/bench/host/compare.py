"""Times the host heap beside glibc and its peers. Usage: compare.py BUILD [WORKLOAD...].

Each allocator has one live process, and they take turns step by step on the same cores. A ratio is
the median over those rounds, so a noisy neighbour affects all alike.
"""

import ctypes.util
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

JOBS = Path(__file__).with_name("jobs.py")
NO_DECAY = "thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1"


@dataclass
class Allocator:
    name: str
    library: str | None
    settings: dict[str, str] = field(default_factory=dict)


@dataclass
class Workload:
    name: str
    is_python: bool = False
    rounds: int = 25
    warm_up: int = 3
    cores: int = 1
    settings: dict[str, str] = field(default_factory=dict)


WORKLOADS = [
    Workload("cnn", is_python=True, rounds=7),
    Workload("transformer", is_python=True, rounds=11),
    Workload("numpy", is_python=True, rounds=11),
    Workload("objects", is_python=True, rounds=15, settings={"PYTHONMALLOC": "malloc"}),
    Workload("pairs"),
    Workload("random-small"),
    Workload("random-medium"),
    Workload("random-large"),
    Workload("cross-thread", cores=2),
    Workload("realloc", rounds=5, warm_up=1),
    Workload("start-up"),
]


def find_allocators(build: Path) -> list[Allocator]:
    allocators = [Allocator("gpupool", str(build / "libgpupool.so")), Allocator("glibc", None)]
    for name, stem, settings in [
        ("jemalloc", "jemalloc", {"MALLOC_CONF": NO_DECAY}),
        ("mimalloc", "mimalloc", {}),
        ("tcmalloc", "tcmalloc_minimal", {}),
    ]:
        if library := ctypes.util.find_library(stem):
            allocators.append(Allocator(name, library, settings))
        else:
            print(f"{name} is not installed, and is left out")
    return allocators


class Worker:
    def __init__(self, build: Path, allocator: Allocator, workload: Workload) -> None:
        program = [sys.executable, JOBS] if workload.is_python else [build / "tests/host-loops"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GPUPOOL_")}
        preload = {"LD_PRELOAD": allocator.library or "", "PYTHONHASHSEED": "0"}
        self.allocator = allocator
        self.process = subprocess.Popen(
            [*map(str, program), workload.name],
            env=inherited | preload | allocator.settings | workload.settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self) -> str:
        line = self.process.stdout.readline() if self.process.stdout else ""
        return str(line or sys.exit(f"the process under {self.allocator.name} ended early"))

    def prepare(self, cores: list[int]) -> None:
        served_by = Path(self.answer().strip()).name
        if served_by != Path(self.allocator.library or "libc.so.6").name:
            sys.exit(f"malloc is served by {served_by}, not by {self.allocator.name}")
        os.sched_setaffinity(self.process.pid, cores)

    def step(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self.answer().split()[0])

    def finish(self) -> int:
        """End the process, and return its peak RSS in MiB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.communicate()
        return round(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024)


def duration(nanoseconds: float) -> str:
    for unit, size in ("ms", 1e6), ("us", 1e3):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def compare(build: Path, allocators: list[Allocator], workload: Workload) -> list[str]:
    workers = [Worker(build, allocator, workload) for allocator in allocators]
    for worker in workers:
        worker.prepare(sorted(os.sched_getaffinity(0))[-workload.cores :])

    rounds = [[w.step() for w in workers] for _ in range(workload.warm_up + workload.rounds)]
    rounds = rounds[workload.warm_up :]
    ours = statistics.median(row[0] for row in rounds)
    ratios = [statistics.median(row[i] / row[0] for row in rounds) for i in range(1, len(workers))]
    times = [duration(ours), *(f"{ratio:.2f}x" for ratio in ratios)]
    return [f"{time} / {worker.finish()}" for time, worker in zip(times, workers, strict=True)]


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:14}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def main() -> None:
    names = [workload.name for workload in WORKLOADS]
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(names):
        sys.exit(f"usage: compare.py BUILD [WORKLOAD...], from {', '.join(names)}")
    build = Path(sys.argv[1]).resolve()
    allocators = find_allocators(build)

    print("Host heap: time (the others' as a multiple of gpupool's) / peak RSS in MiB")
    print_row("", [allocator.name for allocator in allocators])
    for workload in WORKLOADS:
        if workload.name in (sys.argv[2:] or names):
            print_row(workload.name, compare(build, allocators, workload))


if __name__ == "__main__":
    main()
