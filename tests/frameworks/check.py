"""Runs whichever of PyTorch, CuPy and JAX this Python has, with and without the library.

It fails if a result differs, a run fails or is late, the trace lacks the allocations, or its
tensors are not those of PyTorch's statistics. Time and memory are shown, not judged.
It needs only Python's standard library, and no network.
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
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from workloads import SKIPPED

WORKLOADS = Path(__file__).with_name("workloads.py")
POLL_SECONDS = 0.005
MIB = 1 << 20
COMPUTE_MODE = 20  # the device attribute; 0 lets processes share the device
NOT_INHERITED = ("GPUPOOL_", "LD_PRELOAD", "PYTORCH_", "XLA_PYTHON_CLIENT_", "XLA_CLIENT_")
TORCH = "PYTORCH_CUDA_ALLOC_CONF"

# Each total of the trace's tensors, and the statistic of PyTorch's that it must equal.
STATISTICS = {
    "allocations": "allocation.all.allocated",
    "frees": "active.all.freed",
    "peak_live_bytes": "requested_bytes.all.peak",
    "live_bytes": "requested_bytes.all.current",
    "peak_reserved_bytes": "reserved_bytes.all.peak",
    "reserved_bytes": "reserved_bytes.all.current",
    "failures": "num_ooms",
}

interrupted = threading.Event()


@dataclass
class Case:
    name: str
    job: str
    variables: dict[str, str] = field(default_factory=dict)
    witness: str = "pooled_allocations"  # the total in the trace that must not be zero
    bare: bool = False  # it gets only the preload, and its tensors must match PyTorch's statistics
    exclusive: bool = False  # it fills the card, or reads its free memory
    compiles: bool = False
    needs_kernels: bool = False  # it can't run on the simulator


def bare(name: str, job: str, variables: dict[str, str] | None = None, **traits: bool) -> Case:
    return Case(name, job, variables or {}, "allocations", bare=True, **traits)


EXPANDABLE = {TORCH: "expandable_segments:True"}
JAX_ASYNC = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
PARTS = {
    "torch": [
        bare("torch-cache", "torch_training"),
        bare("torch-graphs", "torch_graphs"),
        bare("torch-compiled", "torch_compiled", compiles=True),
        bare("torch-transformer", "torch_transformer"),
        bare("torch-expandable", "torch_training", EXPANDABLE),
        bare("torch-sharing", "torch_sharing", needs_kernels=True),
        bare("torch-oom", "torch_out_of_memory", exclusive=True),
    ],
    "frameworks": [
        Case("torch-async", "torch_training", {TORCH: "backend:cudaMallocAsync"}, exclusive=True),
        Case("torch-uncached", "torch_training", {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}),
        Case("cupy-cache", "cupy_cached", needs_kernels=True),
        Case("cupy-async", "cupy_uncached", needs_kernels=True),
        Case("jax-cache", "jax_arrays", {}, "allocations", exclusive=True, needs_kernels=True),
        Case("jax-async", "jax_arrays", JAX_ASYNC, exclusive=True, needs_kernels=True),
    ],
}
CASES = [case for part in PARTS.values() for case in part]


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
    statistics: Any
    said: list[str]  # the library's lines on standard error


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
    """All of them, if `count` is 0."""
    file.seek(0)
    return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])


def measure(command: list[str], env: dict[str, str], gauge: Gauge | None, deadline: float) -> Run:
    which = "with the library" if "LD_PRELOAD" in env else "without the library"
    before = peak = gauge() if gauge else 0

    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, env=env, stdout=output, stderr=errors, start_new_session=True
        )
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                if time.monotonic() > deadline or interrupted.is_set():
                    raise CaseFailedError(f"{which}, it ran out of time\n{last_lines(errors, 15)}")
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
        said = [line for line in last_lines(errors, 0).splitlines() if line.startswith("gpupool[")]
    sizes = peak - before if gauge else None, ended[2].ru_maxrss << 10
    return Run(result["digest"], result["seconds"], *sizes, result.get("statistics"), said)


def traced(build: Path, traces: str) -> Any:
    command = [str(build / "gpupool"), "report", "--json", traces]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise CaseFailedError(f"the library left no readable trace: {process.stderr.strip()}")
    return json.loads(process.stdout)


def judge_tensors(pooled: Run, report: Any) -> str:
    recorded = report.get("tensors") or {}
    wrong = [
        f"{key} {recorded.get(key)}, not {pooled.statistics.get(name)}"
        for key, name in STATISTICS.items()
        if recorded.get(key) != pooled.statistics.get(name, "a missing statistic")
    ]
    if wrong:
        heading = f"the tensors are not PyTorch's: {'; '.join(wrong)}"
        raise CaseFailedError("\n".join([heading, *pooled.said]))
    if pooled.said and not recorded["failures"]:
        raise CaseFailedError("\n".join(["the library had something to say", *pooled.said]))
    return f"; {recorded['allocations']} tensors, as PyTorch counts"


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


def compare(case: Case, options: argparse.Namespace, gauge: Gauge | None, folder: str) -> str:
    if options.where == "simulator" and case.needs_kernels:
        raise CaseSkippedError("the simulator's kernels compute nothing")
    if time.monotonic() > options.deadline or interrupted.is_set():
        raise CaseFailedError("no time was left to run it")

    command = [sys.executable, "-B", str(options.workloads), case.job, options.where]
    env = {k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)} | case.variables
    env |= {
        "TMPDIR": folder,
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
        "TRITON_CACHE_DIR": f"{folder}/triton",
    }
    if options.where == "simulator":
        command.insert(0, str(options.build / "sim/run"))
        env |= {"GPUSIM_DATA": "off", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    trace, is_bare = f"{folder}/trace", case.bare and options.where != "cpu"
    preload = {"LD_PRELOAD": str(options.build.resolve() / "libgpupool.so")}

    def run(arguments: list[str], variables: dict[str, str]) -> Run:
        deadline = time.monotonic() + options.timeout * (2 if case.compiles else 1)
        return measure(command + arguments, env | variables, gauge, min(deadline, options.deadline))

    def run_pooled() -> Run:
        if is_bare:
            return run([trace], preload)
        os.mkdir(trace)
        return run([], preload | {"GPUPOOL_TRACE": trace})

    if case.compiles:
        # Inductor chooses kernels by timing them, and the choice changes the last bits. So the run
        # with the library compiles, and the other takes its choices from the cache.
        try:
            pooled = run_pooled()
        finally:
            alone = run([], {})
    else:
        alone, pooled = run([], {}), run_pooled()
    if pooled.digest != alone.digest and run([], {}).digest != alone.digest:
        raise CaseFailedError("two runs without the library differ, so nothing can be compared")
    report = traced(options.build, trace)
    text = judge(case, alone, pooled, report, "host" if options.where == "cpu" else "device")
    return text + (judge_tensors(pooled, report) if is_bare else "")


def attempt(case: Case, options: argparse.Namespace, gauge: Gauge | None) -> tuple[str, str]:
    """Returns the outcome, and the line to print."""
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            outcome, text = "ok", compare(case, options, gauge, folder)
    except CaseSkippedError as reason:
        outcome, text = "skipped", str(reason)
    except CaseFailedError as reason:
        outcome, text = "FAILED", str(reason)
    return outcome, f"{outcome:8}{case.name:18}{text.rstrip()}"


def attempt_all(options: argparse.Namespace, gauge: Gauge | None) -> Iterator[tuple[str, str]]:
    """The gauge is of the whole card, so it measures only the cases that run by themselves."""
    cases = PARTS[options.part] if options.part else CASES
    cases = [case for case in cases if case.name in options.only]
    shared = [case for case in cases if options.jobs > 1 and not case.exclusive]
    with ThreadPoolExecutor(max(options.jobs, 1)) as threads:
        for done in as_completed(threads.submit(attempt, case, options, None) for case in shared):
            yield done.result()
    yield from (attempt(case, options, gauge) for case in cases if case not in shared)


def main() -> int:
    names, places = [case.name for case in CASES], ["gpu", "simulator", "cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of the library and the command")
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="CASE")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    parser.add_argument("--seconds", type=float, default=420, help="for all cases together")
    parser.add_argument("--timeout", type=float, default=90, help="for a run; twice to compile")
    parser.add_argument("--where", choices=places, default="gpu", help="cpu has NumPy for CuPy")
    parser.add_argument("--workloads", type=Path, default=WORKLOADS, help="the jobs' program")
    options = parser.parse_args()

    # The jobs are in sessions of their own, which no signal to this process reaches.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: interrupted.set())
    options.deadline = time.monotonic() + options.seconds
    try:
        gauge = device_gauge() if options.where == "gpu" else None
    except OSError as error:
        sys.exit(f"No NVIDIA driver was found: {error}")

    print(f"Frameworks of {sys.executable}, without the library -> with it:", flush=True)
    counts = {"ok": 0, "FAILED": 0, "skipped": 0}
    for outcome, line in attempt_all(options, gauge):
        counts[outcome] += 1
        print(line, flush=True)
    print("{ok} passed, {FAILED} failed, {skipped} skipped".format(**counts))
    return 1 if counts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
