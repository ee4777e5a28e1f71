"""Times attention's backward pass and the filter's gradient beside the peaks, and weighs a LoRA step's memory."""

import csv
import functools
import math

import torch

from bench.models import TRAINED, workloads
from bench.models.routes import turing_routes
from cmpshim._problem import Problem
from cmpshim._torch.ops import attention, conv

from .timing import ROOT, Function, kernel_of, median_seconds, peaks, print_head, print_row, stock

LORA_LAYER = {
    "op": "conv",
    "name": "lora-640",
    "dtypes": "f16",
    "problem": "n=1 cin=640 cout=16 size=64x64 filter=3x3 pad=1",
}


def attention_backward(size: Problem) -> tuple[Function, float]:
    """Five products, of which a causal mask hides half."""
    inputs, out = attention.attend_to_sample(size, gradients=True)
    flop = 10 * size["batch"] * size["heads"] * size["q"] * size["kv"] * size["dim"]
    run = functools.partial(torch.autograd.grad, out, inputs, torch.randn_like(out), retain_graph=True)
    return run, flop / (2 if size["mask"] == "causal" else 1)


def filter_gradient(size: Problem) -> tuple[Function, float]:
    x, weight, _, *geometry = arguments = conv.sample_arguments(size)
    grad, wanted = torch.randn_like(torch.convolution(*arguments)), [False, True, False]
    run = functools.partial(torch.ops.aten.convolution_backward, grad, x, weight, None, *geometry, wanted)
    return run, 2 * grad.numel() * math.prod(weight.shape[1:])


def peak_bytes(step: workloads.Step) -> int:
    """Of PyTorch's allocator, from which the adapter takes its scratch."""
    step()
    torch.cuda.reset_peak_memory_stats()
    step()
    return int(torch.cuda.max_memory_allocated())


def main() -> None:
    print(peaks().line)
    print_head("shape", "type", "kernel", "µs", "TFLOPS", "share")
    with open(ROOT / "bench/shapes.csv") as shapes:
        rows = [row for row in csv.DictReader(shapes) if row["name"].startswith(("sdxl", "flux", "qwen3-prefill"))]
    rows.append(LORA_LAYER)
    for op, make in [("attention", attention_backward), ("conv", filter_gradient)]:
        for row in (row for row in rows if row["op"] == op):
            for dtype in row["dtypes"].split():
                run, flop = make(Problem(f"{op} {dtype} {row['problem']}"))
                kernel, (seconds,) = kernel_of(op, run), median_seconds([run])
                figures = f"{seconds * 1e6:.0f}", f"{flop / seconds / 1e12:.1f}"
                print_row(row["name"], dtype, kernel, *figures, f"{flop / seconds / peaks().of(dtype):.1%}")

    print_head("model", "MiB", "without the adapter", "ratio")
    for name in TRAINED:
        with turing_routes():
            step = workloads.build(name, "cuda")[1]
            ours = peak_bytes(step)
            with stock():
                theirs = peak_bytes(step)
        del step
        print_row(name, ours >> 20, theirs >> 20, f"{ours / theirs:.3f}")


if __name__ == "__main__":
    main()
