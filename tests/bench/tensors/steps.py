"""Prints what recording tensors adds to the CPU time of a step, beside PyTorch's own recorder.

Every subject runs under the library, so that they share its malloc. A tracker can't be detached,
so each is a process of its own. They take single steps in turn on one core, and each step is
compared with the baseline's in the same round. Two processes differ by their memory's layout too,
so each model gets several sets of them. Each first runs until both recorders' rings have wrapped,
as they have for nearly all of a real job.
"""

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

TARGET = 1.03
MODELS = ("gpt2", "bert", "resnet-50", "llama-7b")
SETS = 3
ROUNDS = 40

BASELINE, OURS, PYTORCHS = "not recorded", "gpupool", "_record_memory_history"

PROGRAM = """
import sys, time, torch, models
if sys.argv[2] == "True":
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
step = models.build(sys.argv[1])
while torch.cuda.memory_stats()["allocation.all.allocated"] < 200_000:
    step()
for line in sys.stdin:
    start = time.process_time_ns()
    step()
    print(time.process_time_ns() - start, flush=True)
"""


def start(build: Path, model: str, subject: str) -> subprocess.Popen[str]:
    env = os.environ | {
        "LD_PRELOAD": str(build / "libgpupool.so"),
        "GPUPOOL_TRACE_TENSORS": "on" if subject == OURS else "off",
        "GPUSIM_MEMORY": "80G",
        "GPUSIM_DATA": "off",
        "PYTHONPATH": str(Path(__file__).parents[2] / "torch"),
        "PYTHONHASHSEED": "0",
        "TRANSFORMERS_VERBOSITY": "error",
    }
    command = [build / "sim/run", sys.executable, "-c", PROGRAM, model, str(subject == PYTORCHS)]
    pipe = subprocess.PIPE
    return subprocess.Popen(list(map(str, command)), env=env, stdin=pipe, stdout=pipe, text=True)


def time_step(process: subprocess.Popen[str]) -> int:
    assert process.stdin
    assert process.stdout
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


def count_tensors(build: Path, job: subprocess.Popen[str]) -> int:
    report = subprocess.check_output([build / "gpupool", "report", "--json", str(job.pid)])
    return int(json.loads(report)["tensors"]["allocations"])


def time_set(build: Path, model: str) -> list[dict[str, int]]:
    """Returns each subject's nanoseconds in each round."""
    subjects = [BASELINE, OURS, PYTORCHS]
    with ExitStack() as stack:
        jobs = {name: stack.enter_context(start(build, model, name)) for name in subjects}
        for job in jobs.values():
            time_step(job)
            for thread in Path(f"/proc/{job.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {max(os.sched_getaffinity(0))})

        rounds = []
        for _ in range(ROUNDS):
            subjects.append(subjects.pop(0))
            rounds.append({name: time_step(jobs[name]) for name in subjects})
        if not count_tensors(build, jobs[OURS]) or count_tensors(build, jobs[BASELINE]):
            sys.exit("tensors were not recorded by gpupool, and by it alone")
        return rounds


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    print(f"{'CPU time of a step':20}{BASELINE:>14}{OURS:>10}{PYTORCHS:>25}")
    for model in sys.argv[2:] or MODELS:
        rounds = [times for _ in range(SETS) for times in time_set(build, model)]
        baseline = statistics.median(times[BASELINE] for times in rounds)
        ours, theirs = (
            statistics.median(times[name] / times[BASELINE] for times in rounds)
            for name in (OURS, PYTORCHS)
        )
        verdict = "met" if ours <= TARGET and ours < theirs else "MISSED"
        print(
            f"{model:20}{baseline / 1e6:11.1f} ms{ours:10.3f}{theirs:25.3f}  {verdict}", flush=True
        )


if __name__ == "__main__":
    main()
