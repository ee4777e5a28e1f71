"""Times a function on our kernels and on PyTorch's, in one process under the preload."""

import contextlib
import functools
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

import cmpshim

ROOT = Path(__file__).resolve().parents[2]
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}

#: Of the GPU's clock, or a little more.
CYCLES_A_SECOND = 2e9

Function = Callable[[], Any]


class LeftToVendor(Exception):
    pass


class Peaks(NamedTuple):
    line: str  # that names the card and its peaks
    hfma2: float
    split: float
    copy: float

    def of(self, dtype: str) -> float:
        return self.split if dtype == "f32" else self.hfma2


@functools.cache
def peaks() -> Peaks:
    line = subprocess.check_output([ROOT / "build/bench/peaks"], text=True).strip()
    units = {"HFMA2": 1e12, "FADD": 1e12, "Copy:": 1e9}
    return Peaks(line, *(unit * float(re.findall(rf"{name} ([\d.]+\d)", line)[0]) for name, unit in units.items()))


@contextlib.contextmanager
def stock() -> Iterator[None]:
    cmpshim.uninstall()
    try:
        yield
    finally:
        cmpshim.install()


def gpu_seconds(function: Function, runs: int) -> float:
    """The GPU is kept busy while they are queued, so that the host's time is not counted."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    queued = time.perf_counter()
    function()
    host_seconds = min(time.perf_counter() - queued, 1e-3)
    torch.cuda._sleep(int(CYCLES_A_SECOND * max(75e-6, 1.5 * host_seconds)) * runs)
    start.record()
    for _ in range(runs):
        function()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / runs


def milliseconds(function: Function, runs: int) -> float:
    """By the wall clock, after one run to warm up."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def runs_in_a_round(function: Function) -> int:
    return max(1, min(20, int(2e-3 / gpu_seconds(function, 1))))


def median_seconds(functions: Sequence[Function], rounds: int = 3) -> list[float]:
    """Of rounds in which they take turns."""
    runs = runs_in_a_round(functions[0])
    times = [[gpu_seconds(function, runs) for function in functions] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def ours_and_stock(function: Function, rounds: int = 5) -> tuple[float, float]:
    """The median of rounds in which the two take turns."""
    runs = runs_in_a_round(function)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(gpu_seconds(function, runs))
        with stock():
            theirs.append(gpu_seconds(function, runs))
    return statistics.median(ours), statistics.median(theirs)


def kernel_of(op: str, function: Function) -> str:
    """Runs it, and fails unless a kernel of ours took it."""
    function()
    before = cmpshim.report()["ops"][op]["candidates"]
    function()
    ran = [name for name, calls in cmpshim.report()["ops"][op]["candidates"].items() if calls != before.get(name)]
    if not ran:
        raise LeftToVendor(f"no kernel of ours took this {op}")
    return str(ran[0])


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
