"""`record.py GPUPOOL` records the jobs again, and rewrites every workload in this folder."""

import lzma
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from compose import compose
from logs import MARK_SIZE, Event, parse, peak_live, unparse
from torch_jobs import JOBS

FOLDER = Path(__file__).parent

# Below this, most blocks are the interpreter's and not tensors.
SMALLEST_BLOCK = "1500B"


def record(gpupool: str, job: str) -> list[Event]:
    with tempfile.TemporaryDirectory() as scratch:
        trace = f"{scratch}/job.trace"
        settings = ["--trace", trace, "--trace-size", "full", "--trace-host", SMALLEST_BLOCK]
        program = [sys.executable, str(FOLDER / "torch_jobs.py"), job]
        subprocess.run([gpupool, "run", *settings, "--", *program], check=True)
        export = [gpupool, "export", trace, "--format", "rmm", "--memory", "host", "-o", "-"]
        events = parse(subprocess.check_output(export, text=True).splitlines())
    _, start, end, _ = (i for i, event in enumerate(events) if event.size == MARK_SIZE)
    return [event._replace(stream=0) for event in events[start + 1 : end] if event.block > start]


def save(name: str, source: Iterable[Event]) -> None:
    events = list(source)
    packed = lzma.compress("".join(unparse(events)).encode(), preset=6 | lzma.PRESET_EXTREME)
    (FOLDER / f"{name}.csv.xz").write_bytes(packed)
    print(f"{name}: {len(events):,} events, {peak_live(events) >> 20:,} MiB live", flush=True)


def main() -> None:
    recorded = {}
    for job in JOBS:
        start = time.monotonic()
        recorded[job] = record(sys.argv[1], job)
        print(f"{time.monotonic() - start:.0f} s for ", end="")
        save(job, recorded[job])
    for name, events in compose(recorded).items():
        save(name, events)


if __name__ == "__main__":
    main()
