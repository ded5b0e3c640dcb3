"""A trace, and what gpupool's pools and the model of PyTorch's policy need for it."""

import json
import os
import subprocess
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from caching_model import MIB, CachingModel
from logs import parse, peak_live

PASSES = 4
PAGE = 2 * MIB


class Outcome(NamedTuple):
    overhead: float  # The most that was held from the driver, over the most that was live.
    driver_calls: int  # In the last pass.
    fits: bool = True


class Subject:
    def __init__(self, gpupool: Path, path: Path) -> None:
        self.gpupool, self.path = gpupool, path
        with path.open() as log:
            self.events = parse(log)
        self.live = peak_live(self.events)
        self.streams = len({event.stream for event in self.events})

    @cached_property
    def modelled(self) -> list[Outcome]:
        """After each pass."""
        model = CachingModel()
        outcomes = []
        for _ in range(PASSES):
            calls = model.run_pass(self.events)
            outcomes.append(Outcome(model.reserved / self.live, calls))
        return outcomes

    def replay(self, *flags: str) -> Outcome:
        """Under the default settings but for `flags`, whatever the environment says."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith("GPUPOOL_")}
        command = [str(self.gpupool), "replay", "--json", *flags, str(self.path)]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        # After a warning, the figures may not be those of the settings that were asked for.
        if done.returncode or done.stderr:
            raise SystemExit(f"{' '.join(command)} gave no figure to trust:\n{done.stderr.strip()}")
        device = json.loads(done.stdout)["device"]
        fits = device["failures"] == 0
        if fits and device["peak_live_bytes"] != self.live:
            raise SystemExit(
                f"{self.path}: the replay had a peak of {device['peak_live_bytes']} bytes live, "
                f"but the log has {self.live}"
            )
        calls = device["passes"][-1]["driver_calls"]
        return Outcome(device["peak_driver_bytes"] / self.live, calls, fits)

    def pooled(self, calls: str, passes: int, *flags: str) -> Outcome:
        outcome = self.replay("--as", calls, "--passes", str(passes), *flags)
        if not outcome.fits:
            raise SystemExit(f"{self.path}: a request failed on a device with no bound")
        return outcome

    def smallest_limit(self, *flags: str) -> float:
        """Over the live bytes. One page less doesn't fit."""

        def fits(pages: int) -> bool:
            return self.replay(*flags, "--limit", f"{pages * PAGE}B").fits

        too_few, step = (self.live - 1) // PAGE, 1
        while not fits(too_few + step):
            too_few, step = too_few + step, step * 2
        enough = too_few + step
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if fits(middle) else (middle, enough)
        return enough * PAGE / self.live
