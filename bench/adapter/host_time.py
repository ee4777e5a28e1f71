"""The CPU's time that the adapter adds to a call, and to a token that Qwen3 decodes."""

import functools
import statistics
import time

import torch
from torch.nn import functional as F

from .timing import Function, kernel_of, print_head, print_row, stock

QWEN3_LAYERS = 36


def host_microseconds(function: Function) -> float:
    """Too few calls are queued at once for the GPU to hold the host up."""
    rounds = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            function()
        rounds.append((time.perf_counter() - start) / 100)
    return 1e6 * statistics.median(rounds)


def measure() -> None:
    normal = functools.partial(torch.randn, dtype=torch.float16, device="cuda")
    q, (k, v), x = normal(1, 32, 1, 128), normal(2, 1, 8, 1024, 128), normal(1, 1, 12288)
    calls = {
        "attention": functools.partial(F.scaled_dot_product_attention, q, k, v, enable_gqa=True),
        "pointwise": functools.partial(F.silu, x),
        "norm": functools.partial(F.layer_norm, x, (12288,), x[0, 0], x[0, 0]),
        "softmax": functools.partial(F.softmax, x, -1),
    }
    added = {}
    print_head("one token's call", "PyTorch, µs", "through the adapter, µs", "added")
    for op, function in calls.items():
        kernel_of(op, function)
        ours = host_microseconds(function)
        with stock():
            theirs = host_microseconds(function)
        added[op] = ours - theirs
        print_row(op, f"{theirs:.1f}", f"{ours:.1f}", f"{added[op]:.1f}")
    token = QWEN3_LAYERS * (added["attention"] + added["pointwise"])
    print_row(f"Qwen3-8B: {QWEN3_LAYERS} layers, each with one attention and one SiLU", "", "", f"{token:.0f}")


def main() -> None:
    with torch.inference_mode():
        measure()


if __name__ == "__main__":
    main()
