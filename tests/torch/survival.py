"""Jobs whose traces lose events, or are never closed."""

import json
import os
import signal
from pathlib import Path

import torch
from common import MIB, network, train


def killed() -> None:
    """Keeps one tensor from its start, trains for long, and is killed."""
    oldest = torch.empty(25 * MIB, device="cuda")  # the oldest tensor
    train(network(), steps=300)
    Path("job.json").write_text(json.dumps({"statistics": [torch.cuda.memory_stats()]}))
    os.kill(os.getpid(), signal.SIGKILL)
    del oldest
