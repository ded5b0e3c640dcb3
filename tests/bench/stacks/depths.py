"""Prints the nanoseconds that GPUPOOL_STACKS=full adds to an allocation, by depth of stack."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_NS = 1000
ROUNDS = 3
SHAPES = {"10 frames": (10, False), "30 frames": (30, False), "30 through C": (30, True)}

# Going through an object's __call__, as PyTorch's modules do, adds native frames at each level.
PROGRAM = """
import ctypes, sys
time_pairs = ctypes.CDLL(sys.argv[1]).time_pairs
def descend(depth):
    return descend(depth - 1) if depth > 2 else time_pairs()
class Layer:
    def __call__(self, depth):
        return self(depth - 1) if depth > 2 else time_pairs()
print((Layer() if sys.argv[3] == "True" else descend)(int(sys.argv[2])))
"""


def time_pair(build: Path, python: str, shape: tuple[int, bool], stacks: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {
            "LD_PRELOAD": str(build / "libgpupool.so"),
            "GPUPOOL_TRACE": f"{folder}/trace",
            "GPUPOOL_TRACE_HOST": "all",
            "GPUPOOL_STACKS": stacks,
        }
        command = [python, "-S", "-c", PROGRAM, str(build / "bench/libstacks.so"), *map(str, shape)]
        return int(subprocess.check_output(command, env=env))


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    for python in sys.argv[2:] or [sys.executable]:
        print(subprocess.check_output([python, "-V"], text=True), end="")
        for name, shape in SHAPES.items():
            rounds = [
                [time_pair(build, python, shape, stacks) for stacks in ("caller", "full")]
                for _ in range(ROUNDS)
            ]
            caller, full = map(min, zip(*rounds, strict=True))
            verdict = "met" if full - caller <= TARGET_NS else "MISSED"
            print(f"  {name:14}{full - caller:6} ns more, {full / caller:5.1f} times: {verdict}")


if __name__ == "__main__":
    main()
