"""The process that holds a model. It takes a method of Worker and its arguments on each line, and answers in JSON."""

import contextlib
import gc
import json
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import TRAINED, workloads
from .distinct_calls import DistinctCalls
from .ncu import CALL_RANGE, COUNTED_RANGE
from .routes import turing_routes


class Worker:
    def __init__(self) -> None:
        self.step: workloads.Step | None = None
        self.routes = contextlib.ExitStack()

    def take_turing_routes(self) -> None:
        self.routes.close()
        self.routes.enter_context(turing_routes())

    def build(self, model: str) -> None:
        self.drop()
        self.step = torch.inference_mode(model not in TRAINED)(workloads.build(model, "cuda")[1])
        torch.cuda.synchronize()

    def drop(self) -> None:
        self.step = None
        gc.collect()
        torch.cuda.empty_cache()

    def run(self, steps: int = 1, core: int | None = None) -> float:
        """The seconds of one step, by the wall clock."""
        assert self.step is not None
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores if core is None else {core})
        start = time.perf_counter()
        for _ in range(steps):
            output = self.step()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        os.sched_setaffinity(0, cores)
        if not output.isfinite().all():
            raise RuntimeError("the model's output is not finite")
        return seconds / steps

    def trace(self) -> dict[str, Any]:
        """The kernels of one step, and the seconds for which they and its copies keep the GPU busy."""
        assert self.step is not None
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.step()
            torch.cuda.synchronize()
        events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        by_kernel: defaultdict[str, float] = defaultdict(float)
        for event in events:
            by_kernel[event.name] += 1e-6 * event.device_time_total
        return {
            "seconds": sum(by_kernel.values()),
            "by_kernel": by_kernel,
            "launches": sum(not event.name.startswith(("Memcpy", "Memset")) for event in events),
        }

    def report(self) -> dict[str, Any]:
        cmpshim = sys.modules["cmpshim"]
        return {**cmpshim.report(), "overrides": cmpshim.overrides()}

    def mark_calls(self, model: str, path: str) -> None:
        """For Nsight Compute: runs a warm step with each distinct call in NVTX ranges, and saves the calls."""
        self.take_turing_routes()
        # Shared weights would sum their gradients.
        with contextlib.nullcontext() if model in TRAINED else workloads.shared_weights():
            self.build(model)
        self.run()
        assert self.step is not None
        with DistinctCalls(marked) as distinct, distinct.with_generated_kernels():
            self.step()
        torch.cuda.synchronize()
        Path(path).write_text(json.dumps(list(distinct.calls.values())))


@contextlib.contextmanager
def marked(number: int) -> Iterator[None]:
    with torch.cuda.nvtx.range(COUNTED_RANGE), torch.cuda.nvtx.range(f"{CALL_RANGE}{number}"):
        yield


def main() -> None:
    if "CMPSHIM_MODE" in os.environ and "cmpshim" not in sys.modules:
        sys.exit("bench: the preload did not reach PyTorch. Is build/ complete?")
    worker = Worker()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.argv[1:] or sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {"result": getattr(worker, method)(*arguments)}
        except Exception as error:
            if sys.argv[1:]:
                raise
            traceback.print_exc()
            answer = {"error": f"{method}: {type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
