"""Runs a function of a module in this folder as a job under the library, for the tests to examine.

    python job.py MODULE.FUNCTION [ARGUMENT]...
    python job.py

The job leaves two files in the current folder. `job.json` has what the function returned, and
PyTorch's statistics of each device. `job.trace` is a copy of the trace from the same moment.

Importing PyTorch takes seconds. So with no arguments this imports it once, and forks a job for
each line of JSON on standard input. The answer to each is a line with the job's exit status.
"""

import ctypes
import gc
import importlib
import json
import os
import signal
import sys
from pathlib import Path

import torch

TIMEOUT_SECONDS = 600


class UnsupportedError(Exception):
    """This PyTorch, or this machine, lacks what the job is about."""


def save_trace(path: str) -> None:
    """Fails unless the library is preloaded."""
    assert ctypes.CDLL(None).gpupool_save(path.encode()) == 0


def run(name: str, *arguments: str) -> None:
    module, function = name.split(".")
    outcome = {}
    try:
        outcome["result"] = getattr(importlib.import_module(module), function)(*arguments)
    except UnsupportedError as reason:
        outcome["unsupported"] = f"PyTorch {torch.__version__}: {reason}"
    finally:
        gc.disable()
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        outcome["statistics"] = [torch.cuda.memory_stats(device) for device in devices]
        Path("job.json").write_text(json.dumps(outcome))
        if devices:
            save_trace("job.trace")


def serve() -> list[str]:
    """Returns only in a child, with its job's arguments."""
    for line in sys.stdin:
        request = json.loads(line)
        for module in request["imports"]:
            importlib.import_module(module)
        gc.freeze()
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        os.chdir(request["folder"])
        os.environ.update(request["env"])
        for descriptor, name in enumerate(["stdout", "stderr"], start=1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600), descriptor)
        signal.alarm(TIMEOUT_SECONDS)
        return list(request["arguments"])
    sys.exit()


if __name__ == "__main__":
    # The jobs import this module by its name, and must get the same exception class.
    sys.modules["job"] = sys.modules[__name__]
    run(*(sys.argv[1:] or serve()))
