"""Runs whichever of PyTorch, CuPy and JAX this Python has, with and without the library.

It fails if a result differs, a run fails or is late, or the trace lacks the allocations. Time and
memory are shown, not judged. It needs only Python's standard library, and no network.
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from workloads import SKIPPED

WORKLOADS = Path(__file__).with_name("workloads.py")
MOST_SECONDS_FOR_A_RUN = 90
POLL_SECONDS = 0.005
MIB = 1 << 20
COMPUTE_MODE = 20  # the device attribute; 0 lets processes share the device
NOT_INHERITED = ("GPUPOOL_", "LD_PRELOAD", "PYTORCH_", "XLA_PYTHON_CLIENT_", "XLA_CLIENT_")
TORCH = "PYTORCH_CUDA_ALLOC_CONF"


@dataclass
class Case:
    name: str
    job: str
    variables: dict[str, str] = field(default_factory=dict)
    witness: str = "pooled_allocations"  # the total in the trace that must not be zero


CASES = [
    Case("torch-cache", "torch_training", witness="allocations"),
    Case("torch-async", "torch_training", {TORCH: "backend:cudaMallocAsync"}),
    Case("torch-expandable", "torch_training", {TORCH: "expandable_segments:True"}, "allocations"),
    Case("torch-uncached", "torch_training", {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}),
    Case("torch-sharing", "torch_sharing", witness="allocations"),
    Case("cupy-cache", "cupy_cached"),
    Case("cupy-async", "cupy_uncached"),
    Case("jax-cache", "jax_arrays", witness="allocations"),
    Case(
        "jax-async",
        "jax_arrays",
        {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
]


class CaseSkippedError(Exception):
    pass


class CaseFailedError(Exception):
    pass


@dataclass
class Run:
    digest: str
    seconds: float
    device_bytes: int | None
    host_bytes: int


Gauge = Callable[[], int]


def device_gauge() -> Gauge | None:
    """The memory in use on device 0, by the driver's own word: the same measure for both runs."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, mode = ctypes.c_void_p(), ctypes.c_int()
    if (
        driver.cuInit(0)
        or driver.cuDeviceGetAttribute(ctypes.byref(mode), COMPUTE_MODE, 0)
        or mode.value
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
    ):
        return None

    def used() -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
            raise CaseFailedError("cuMemGetInfo failed")
        return total.value - free.value

    return used


def last_lines(file: IO[bytes], count: int) -> str:
    file.seek(0)
    return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])


def measure(command: list[str], env: dict[str, str], gauge: Gauge | None, deadline: float) -> Run:
    which = "with the library" if "LD_PRELOAD" in env else "without the library"
    deadline = min(deadline, time.monotonic() + MOST_SECONDS_FOR_A_RUN)
    before = peak = gauge() if gauge else 0

    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, env=env, stdout=output, stderr=errors, start_new_session=True
        )
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                if time.monotonic() > deadline:
                    raise CaseFailedError(f"{which}, it ran out of time")
                peak = max(peak, gauge() if gauge else 0)
                time.sleep(POLL_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        status = process.returncode = os.waitstatus_to_exitcode(ended[1])

        # A job that only the library makes skip has failed.
        if status == SKIPPED and "LD_PRELOAD" not in env:
            raise CaseSkippedError(last_lines(output, 1))
        if status:
            raise CaseFailedError(f"{which}, it exited with {status}\n{last_lines(errors, 15)}")
        try:
            result = json.loads(last_lines(output, 1))
        except ValueError:
            raise CaseFailedError(f"{which}, it printed no result") from None
    device_bytes = peak - before if gauge else None
    return Run(result["digest"], result["seconds"], device_bytes, ended[2].ru_maxrss << 10)


def traced(build: Path, traces: str) -> Any:
    command = [str(build / "gpupool"), "report", "--json", traces]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise CaseFailedError(f"the library left no readable trace: {process.stderr.strip()}")
    return json.loads(process.stdout)


def judge(case: Case, alone: Run, pooled: Run, report: Any, memory: str) -> str:
    if pooled.digest != alone.digest:
        raise CaseFailedError("the results differ")
    if report["missed_allocations"]:
        raise CaseFailedError(f"{report['missed_allocations']} allocations missed the library")
    if not report[memory][case.witness]:
        raise CaseFailedError(f"the trace has no {memory}.{case.witness}")

    def mebibytes(first: int | None, second: int | None) -> str:
        if first is None or second is None:
            return "not measured"
        return f"{first / MIB:.0f} -> {second / MIB:.0f} MiB"

    return (
        f"{alone.seconds:.2f} -> {pooled.seconds:.2f} s; "
        f"device {mebibytes(alone.device_bytes, pooled.device_bytes)}; "
        f"host {mebibytes(alone.host_bytes, pooled.host_bytes)}; "
        f"{report[memory]['allocations']} {memory} allocations traced"
    )


def compare(case: Case, options: argparse.Namespace, gauge: Gauge | None, deadline: float) -> str:
    command = [sys.executable, str(options.workloads), case.job, "cpu" if options.cpu else "gpu"]
    env = {k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)} | case.variables
    if time.monotonic() > deadline:
        raise CaseFailedError("no time was left to run it")

    alone = measure(command, env, gauge, deadline)
    with tempfile.TemporaryDirectory() as traces:
        library = str(options.build.resolve() / "libgpupool.so")
        env |= {"LD_PRELOAD": library, "GPUPOOL_TRACE": traces}
        pooled = measure(command, env, gauge, deadline)
        report = traced(options.build, traces)
    return judge(case, alone, pooled, report, "host" if options.cpu else "device")


def main() -> int:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of the library and the command")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="CASE")
    parser.add_argument("--seconds", type=float, default=420, help="for all cases together")
    parser.add_argument("--cpu", action="store_true", help="compute on the CPU, NumPy for CuPy")
    parser.add_argument("--workloads", type=Path, default=WORKLOADS, help="the jobs' program")
    options = parser.parse_args()

    deadline = time.monotonic() + options.seconds
    try:
        gauge = None if options.cpu else device_gauge()
    except OSError as error:
        sys.exit(f"No NVIDIA driver was found: {error}")

    print(f"Frameworks of {sys.executable}, without the library -> with it:", flush=True)
    counts = {"ok": 0, "FAILED": 0, "skipped": 0}
    for case in (case for case in CASES if case.name in options.only):
        try:
            outcome, text = "ok", compare(case, options, gauge, deadline)
        except CaseSkippedError as reason:
            outcome, text = "skipped", str(reason)
        except CaseFailedError as reason:
            outcome, text = "FAILED", str(reason)
        counts[outcome] += 1
        print(f"{outcome:8}{case.name:18}{text}", flush=True)
    print("{ok} passed, {FAILED} failed, {skipped} skipped".format(**counts))
    return 1 if counts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
