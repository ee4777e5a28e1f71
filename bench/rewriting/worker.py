"""Runs the workloads in this process, and prints JSON.

times       the GPU's seconds for each
marks       one step of each in NVTX ranges, for Nsight Compute
results F   saves a part of each result in the file F
start       the seconds and the memory for a first step of SDXL's UNet
"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch

from ..models.ncu import CALL_RANGE, COUNTED_RANGE
from ..models.routes import turing_routes


def warm_steps() -> Iterator[tuple[str, Any]]:
    from .workloads import BUILDERS

    for name, build in BUILDERS.items():
        torch.manual_seed(0)
        step = build()
        step()
        yield name, step


def gpu_seconds(step: Any) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(20_000_000)  # so that the host's time is not counted
    start.record()
    step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def times() -> Any:
    return {name: statistics.median(gpu_seconds(step) for _ in range(7)) for name, step in warm_steps()}


def marks() -> Any:
    calls = []
    torch.autograd.set_multithreading_enabled(False)  # a range belongs to one thread
    for number, (name, step) in enumerate(warm_steps()):
        with torch.cuda.nvtx.range(COUNTED_RANGE), torch.cuda.nvtx.range(f"{CALL_RANGE}{number}"):
            step()
        calls.append({"call": name})
    torch.cuda.synchronize()
    return calls


def results(file: str) -> Any:
    torch.save({name: step()[:64].cpu() for name, step in warm_steps()}, file)


def start() -> Any:
    from ..models import workloads

    begun = time.perf_counter()
    with torch.inference_mode():
        with workloads.shared_weights():
            step = workloads.build("sdxl-unet", "cuda")[1]
        step()
    torch.cuda.synchronize()
    return {
        "seconds": time.perf_counter() - begun,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


if __name__ == "__main__":
    with turing_routes():
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
