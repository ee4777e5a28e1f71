"""The measurements that need the GPU to themselves. Processes start together, and then take turns."""

import contextlib
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from . import REWRITTEN, SIDES, STAND_IN
from .processes import Process, ask_at_once, environment, environment_of

LEAST_ROUNDS = 5
TURN_SECONDS = 0.02


class KernelTimes(contextlib.ExitStack):
    """The GPU's time for each side's kernels, against which the formula is checked."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def measure(self, model: str) -> dict[str, Any]:
        with contextlib.ExitStack() as stack:
            names = *SIDES, STAND_IN
            sides = [
                stack.enter_context(Process(environment_of(side, self.folder, model in REWRITTEN))) for side in names
            ]
            ask_at_once(sides, "take_turing_routes")
            ask_at_once(sides, "build", model)
            result = {}
            for side, process in zip(names, sides, strict=True):
                process.ask("run", 2)
                result[side] = process.ask("trace")
            return result


def tuning_so_far(process: Process) -> tuple[int, float]:
    report = process.ask("report")
    return sum(op["tuned"] for op in report["ops"].values()), report["tuning_seconds"]


def take_turns(processes: list[Process], seconds: float) -> list[list[float]]:
    """Each process's time for a step, in each round. All use one core, and each round has another order."""
    steps = max(1, round(TURN_SECONDS / processes[0].ask("run")))
    core, end = max(os.sched_getaffinity(0)), time.monotonic() + seconds
    times: dict[Process, list[float]] = {process: [] for process in processes}
    while time.monotonic() < end or len(times[processes[0]]) < LEAST_ROUNDS:
        for process in random.sample(processes, len(processes)):
            times[process].append(process.ask("run", steps, core))
    return list(times.values())


def speed_over(baseline: list[list[float]], other: list[list[float]]) -> float:
    """Of two groups of processes: the median over the rounds of the ratio of their mean times."""
    means = [map(statistics.fmean, zip(*group, strict=True)) for group in (baseline, other)]
    return float(statistics.median(first / second for first, second in zip(*means, strict=True)))


class HealthyTimes(contextlib.ExitStack):
    """`auto` beside stock, on PyTorch's default routes. One process fills a new table, and the others find it warm."""

    def __init__(self, copies: int, seconds: float) -> None:
        super().__init__()
        auto = environment(mode="auto", cache_dir=self.enter_context(tempfile.TemporaryDirectory()))
        self.stock = [self.enter_context(Process(environment())) for _ in range(copies)]
        self.cold, *self.warm = (self.enter_context(Process(auto)) for _ in range(1 + copies))
        self.seconds = seconds

    def measure(self, model: str) -> dict[str, Any]:
        timed = [*self.stock, *self.warm]
        ask_at_once([self.cold, *timed], "build", model)
        before, warm_before = tuning_so_far(self.cold), tuning_so_far(self.warm[0])
        # The process that comes first also reads the libraries from the disk.
        self.stock[-1].ask("run")
        first = {"stock": self.stock[0].ask("run"), "auto": self.cold.ask("run")}
        after = tuning_so_far(self.cold)
        self.cold.ask("drop")
        ask_at_once(timed, "run", 2)
        rounds = take_turns(timed, self.seconds)
        return {
            "first_run": first,
            "tuned": after[0] - before[0],
            "tuning_seconds": after[1] - before[1],
            "tuned_when_warm": tuning_so_far(self.warm[0])[0] - warm_before[0],
            "stock": rounds[: len(self.stock)],
            "auto": rounds[len(self.stock) :],
            "report": self.warm[0].ask("report"),
        }
