"""Times a function on our kernels and on PyTorch's, in one process under the preload."""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import torch

import cmpshim

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}

Function = Callable[[], Any]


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
    function()
    torch.cuda._sleep(150_000 * runs)
    start.record()
    for _ in range(runs):
        function()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / runs


def ours_and_stock(function: Function, rounds: int = 5) -> tuple[float, float]:
    """The median of rounds in which the two take turns."""
    runs = max(1, min(20, int(2e-3 / gpu_seconds(function, 1))))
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
        raise RuntimeError(f"no kernel of ours took this {op}")
    return str(ran[0])


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
