"""The allocators that are compared, and a live process that runs a workload under one of them."""

import ctypes.util
import os
import re
import select
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# Tuned for speed: keep freed pages, and use huge ones where the allocator can ask for them.
PEERS = {
    "jemalloc": ("jemalloc", {"MALLOC_CONF": "thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1"}),
    "mimalloc": (
        "mimalloc",
        {
            "MIMALLOC_ALLOW_LARGE_OS_PAGES": "1",
            "MIMALLOC_PURGE_DELAY": "-1",
            # Version 2.0 has these names for the same two.
            "MIMALLOC_LARGE_OS_PAGES": "1",
            "MIMALLOC_ALLOW_DECOMMIT": "0",
            "MIMALLOC_RESERVE_OS_MEMORY": "4GiB",
        },
    ),
    "tcmalloc": (
        "tcmalloc_minimal",
        {"TCMALLOC_RELEASE_RATE": "0", "TCMALLOC_MAX_TOTAL_THREAD_CACHE_BYTES": str(1 << 30)},
    ),
}
SETTING_PREFIXES = ("GPUPOOL_", "MALLOC_", "MIMALLOC_", "TCMALLOC_")
SECONDS_PER_SAMPLE = 0.02


@dataclass
class Allocator:
    name: str
    library: str | None
    settings: dict[str, str] = field(default_factory=dict)


def find_allocators(build: Path) -> list[Allocator]:
    """Return gpupool, glibc, and each peer twice: by default, and tuned, with a + in its name."""
    allocators = [Allocator("gpupool", str(build / "libgpupool.so")), Allocator("glibc", None)]
    for name, (stem, tuning) in PEERS.items():
        fetched = next(build.glob(f"peers/*/**/lib/lib{stem}.so"), None)
        if library := str(fetched.resolve()) if fetched else ctypes.util.find_library(stem):
            allocators += [Allocator(name, library), Allocator(f"{name}+", library, tuning)]
        else:
            print(f"{name} is not installed, and is left out")
    return allocators


def mebibytes(pid: int, file: str, key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[0]) / 1024


def tree_pss(pid: int) -> float:
    """Add up the anonymous PSS of a process and its descendants, any of which may be exiting."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return mebibytes(pid, "smaps_rollup", "Pss_Anon") + sum(tree_pss(int(c)) for c in children)
    except (FileNotFoundError, ProcessLookupError, PermissionError, IndexError):
        return 0


class Worker:
    def __init__(self, allocator: Allocator, command: list[str], settings: dict[str, str]) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(SETTING_PREFIXES)}
        preload = {"LD_PRELOAD": allocator.library or "", "PYTHONHASHSEED": "0"}
        self.allocator = allocator
        self.process = subprocess.Popen(
            command,
            env=inherited | preload | allocator.settings | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.peak_tree_pss = 0.0

    def answer(self) -> str:
        line = self.process.stdout.readline() if self.process.stdout else ""
        return str(line or sys.exit(f"the process under {self.allocator.name} ended early"))

    def prepare(self, cores: int) -> None:
        served_by = Path(self.answer().strip()).name
        if served_by != Path(self.allocator.library or "libc.so.6").name:
            sys.exit(f"malloc is served by {served_by}, not by {self.allocator.name}")
        os.sched_setaffinity(self.process.pid, sorted(os.sched_getaffinity(0))[-cores:])

    def step(self, *, watch_tree: bool = False) -> float:
        """Run a step, and return the nanoseconds that it reports."""
        print(file=self.process.stdin, flush=True)
        pipes = [self.process.stdout] if self.process.stdout else []
        while watch_tree and not select.select(pipes, [], [], SECONDS_PER_SAMPLE)[0]:
            self.peak_tree_pss = max(self.peak_tree_pss, tree_pss(self.process.pid))
        return float(self.answer().split()[0])

    def status(self, key: str) -> float:
        return mebibytes(self.process.pid, "status", key)

    def finish(self) -> None:
        self.process.communicate()
