"""What recording and reading a trace cost. Usage: measure.py BUILD [PART...]."""

import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

JOBS = Path(__file__).parents[1] / "host/jobs.py"
INHERITED = {k: v for k, v in os.environ.items() if not k.startswith(("GPUPOOL_", "LD_PRELOAD"))}
WARM_UP, ROUNDS = 2, 9
EVENT_BYTES = 33


def row(name: str, value: float, unit: str, *, most: float = 0, least: float = 0) -> None:
    is_met = value <= most if most else value >= least
    verdict = f"target {most or least:g}: {'met' if is_met else 'MISSED'}" if most or least else ""
    print(f"  {name:46}{value:8.2f} {unit:14}{verdict}".rstrip(), flush=True)


def output(*command: object, **settings: object) -> str:
    variables = INHERITED | {name: str(value) for name, value in settings.items()}
    return subprocess.check_output(list(map(str, command)), env=variables, text=True)


def report(build: Path, trace: Path) -> Any:
    return json.loads(output(build / "gpupool", "report", "--json", trace))


def event(build: Path, scratch: Path) -> None:
    print("Recording one event: 2,000 live blocks, in random order, in a ring that has wrapped")
    for place, trace in ("memory", ""), ("a file", scratch / "event.trace"):
        lines = output(build / "bench/trace-events", GPUPOOL_TRACE=trace).splitlines()
        costs = {name: float(ns) for name, ns in map(str.split, lines)}
        row(f"device, in {place}", costs["device"] - costs["loop"], "ns", most=20)
    row("a small host block, in a file", costs["host"] - costs["loop"], "ns", most=20)
    row("of each, reading the clock", costs["clock"], "ns")
    row("left out of each, the loop without recording", costs["loop"], "ns")


class Job:
    """A live process of jobs.py, which runs a step when asked."""

    def __init__(self, command: list[object], **settings: object) -> None:
        variables = {"PYTHONMALLOC": "malloc", "PYTHONHASHSEED": 0} | settings
        self.process = subprocess.Popen(
            list(map(str, [*command, JOBS, "objects"])),
            env=INHERITED | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def step(self) -> float:
        """Return the nanoseconds of CPU time that it reports, passing over any other output."""
        print(file=self.process.stdin, flush=True)
        for line in self.process.stdout or []:
            if line[0].isdigit():
                return float(line.split()[0])
        sys.exit(f"{self.process.args!r} ended early")


def take_turns(jobs: dict[str, Job]) -> list[dict[str, float]]:
    rounds = [{name: job.step() for name, job in jobs.items()} for _ in range(WARM_UP + ROUNDS)]
    for job in jobs.values():
        job.process.communicate()
    return rounds[WARM_UP:]


def peers(scratch: Path) -> dict[str, Job]:
    jobs = {}
    if importlib.util.find_spec("memray"):
        jobs["memray"] = Job([sys.executable, "-m", "memray", "run", "-qo", scratch / "memray"])
    prefix = Path(shutil.which("heaptrack") or "/usr/bin/heaptrack").parents[1]
    # Its preload alone: the launcher would add a process that reads and compresses the output.
    if preload := next(prefix.glob("lib*/heaptrack/libheaptrack_preload.so"), None):
        settings = {"LD_PRELOAD": preload, "DUMP_HEAPTRACK_OUTPUT": scratch / "heaptrack"}
        jobs["heaptrack"] = Job([sys.executable], **settings)
    for name in sorted({"memray", "heaptrack"} - set(jobs)):
        print(f"  {name} is not installed, and is left out")
    return jobs


def traced(build: Path, trace: Path, stacks: str) -> Job:
    settings = {"GPUPOOL_TRACE": trace, "GPUPOOL_TRACE_HOST": "all", "GPUPOOL_STACKS": stacks}
    return Job([sys.executable], LD_PRELOAD=build / "libgpupool.so", **settings)


def churn(build: Path, scratch: Path) -> None:
    print("Python object churn under PYTHONMALLOC=malloc, with every host event recorded")
    jobs = {
        "glibc": Job([sys.executable]),
        "untraced": Job([sys.executable], LD_PRELOAD=build / "libgpupool.so"),
        "gpupool": traced(build, scratch / "churn.trace", "caller"),
    }
    others = peers(scratch)
    rounds = take_turns(jobs | others)
    if report(build, scratch / "churn.trace")["host"]["allocations"] < 100_000 * ROUNDS:
        sys.exit("the trace lacks the job's allocations")

    def ratio(name: str, base: str) -> float:
        return statistics.median(times[name] / times[base] for times in rounds)

    row("gpupool, against no tool", ratio("gpupool", "glibc"), "times", most=1.3)
    for name in others:
        row(f"{name}, against no tool", ratio(name, "glibc"), "times")
    row("gpupool, against gpupool not recording", ratio("gpupool", "untraced"), "times")


def read(build: Path, scratch: Path) -> None:
    print("gpupool report --json, on a trace in the page cache that keeps every event")
    trace, result = scratch / "large.trace", scratch / "report.json"
    for events in 10_000_000, 100_000_000:
        if shutil.disk_usage(scratch).free < 2 * EVENT_BYTES * events:
            print(f"  {scratch} has no room for {events:,} events, which are left out")
            continue
        output(build / "bench/trace-events", events, GPUPOOL_TRACE=trace, GPUPOOL_TRACE_SIZE="full")
        start = time.perf_counter()
        # A child's peak memory starts at its parent's, so the parent must be a small one.
        measured = ["/usr/bin/time", "-f%M", "-o", result, build / "gpupool", "report", "--json"]
        whole = json.loads(output(*measured, trace))
        seconds = time.perf_counter() - start
        if whole["events"] != events:
            sys.exit(f"the report has {whole['events']} events, of {events}")
        row(f"{events:,} events", events / seconds / 1e6, "million/s", least=10)
        row("    peak memory", int(result.read_text()) / 1024, "MiB")
        trace.unlink()


PARTS: dict[str, Callable[[Path, Path], None]] = {"event": event, "churn": churn, "read": read}


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(f"usage: measure.py BUILD [PART...], from {', '.join(PARTS)}")
    for name in sys.argv[2:] or PARTS:
        with tempfile.TemporaryDirectory(prefix="gpupool-bench-") as scratch:
            PARTS[name](Path(sys.argv[1]).resolve(), Path(scratch))


if __name__ == "__main__":
    main()
