"""Times odd and random shapes against the card's limit, which is its arithmetic or its memory, whichever binds."""

import dataclasses
import functools
import math
import random
import statistics
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from cmpshim._problem import Problem
from cmpshim._torch._samples import laid_out, normal

from .random_shapes import FAMILIES
from .timing import TYPES, LeftToVendor, Peaks, kernel_of, median_seconds, peaks, print_head, print_row

ODD_SHAPES = {
    "inverse STFT": "conv f32 n=2 cin=2049 cout=1 size=340 filter=4096 stride=1024 transposed=1",
    "a VAE's last layer": "conv f32 cin=128 cout=3 size=1024x1024 filter=3x3 pad=1",
    "attention over frames": "attention f16 batch=8192 heads=8 q=16 kv=16 dim=40",
    "SDXL's cross-attention": "attention f16 batch=2 heads=20 q=1024 kv=77 dim=64",
    "a video VAE's attention, 640": "attention f16 batch=4 q=4096 kv=4096 dim=640",
    "a video VAE's attention, 1,024": "attention f16 batch=4 q=4096 kv=4096 dim=1024",
    "batched decoding": "gemm f16 m=16 n=12288 k=4096",
}

#: The limits of the random problems lie between these seconds.
SHORTEST, LONGEST = 50e-6, 500e-6
OF_EACH_FAMILY = 40


@dataclasses.dataclass
class Case:
    problem: Problem
    products: float
    elements: float  # that are read or written
    make: Callable[[], Callable[[], Tensor]]

    def limits(self, card: Peaks) -> tuple[float, float]:
        """The seconds of its arithmetic, and of its memory traffic."""
        dtype = self.problem.dtype
        return 2 * self.products / card.of(dtype), self.elements * TYPES[dtype].itemsize / card.copy

    def measure(self) -> tuple[str, float]:
        function = self.make()
        # cuDNN plans slowly. But without it, PyTorch copies a channels-last tensor before and after our kernel.
        try:
            with torch.backends.cudnn.flags(enabled=self.problem.op == "conv" and bool(self.problem["channels_last"])):
                return kernel_of(self.problem.op, function), median_seconds([function])[0]
        except LeftToVendor:
            return "vendor", math.inf


def product(p: Problem) -> Case:
    batch, m, n, k = (p[name] for name in ("batch", "m", "n", "k"))

    def make() -> Callable[[], Tensor]:
        return functools.partial(torch.matmul, normal(p, batch, m, k).squeeze(0), normal(p, batch, n, k).squeeze(0).mT)

    return Case(p, batch * m * n * k, batch * (m * k + n * k + m * n), make)


def convolution(p: Problem) -> Case:
    """The arithmetic is that of a direct convolution, so Winograd and FFT can beat it."""
    axes = zip(p["size"], p["filter"], p["stride"], p["pad"], strict=True)
    out = [(n - 1) * s + f - 2 * pad if p["transposed"] else (n + 2 * pad - f) // s + 1 for n, f, s, pad in axes]
    inputs, outputs = (p["n"] * math.prod(sizes) for sizes in (p["size"], out))
    first, second = (p["cin"], p["cout"]) if p["transposed"] else (p["cout"], p["cin"])
    weights = first, second // p["groups"], *p["filter"]

    def make() -> Callable[[], Tensor]:
        x, weight = laid_out(p, normal(p, p["n"], p["cin"], *p["size"])), laid_out(p, normal(p, *weights) * 0.02)
        geometry = p["stride"], p["pad"], p["dilation"], bool(p["transposed"]), [0] * len(p["size"]), p["groups"]
        return functools.partial(torch.convolution, x, weight, None, *geometry)

    elements = inputs * p["cin"] + outputs * p["cout"] + math.prod(weights)
    return Case(p, (inputs if p["transposed"] else outputs) * math.prod(weights), elements, make)


def attention(p: Problem) -> Case:
    shapes = (p["q"], p["heads"]), (p["kv"], p["kv_heads"]), (p["kv"], p["kv_heads"])
    options = {"is_causal": p["mask"] == "causal", "enable_gqa": p["kv_heads"] != p["heads"]}

    def make() -> Callable[[], Tensor]:
        tensors = (normal(p, p["batch"], *shape, p["dim"]).transpose(1, 2) for shape in shapes)
        return functools.partial(F.scaled_dot_product_attention, *tensors, **options)

    channels = 2 * p["batch"] * p["dim"]
    products = channels * p["heads"] * p["q"] * p["kv"] / (2 if options["is_causal"] else 1)
    return Case(p, products, channels * sum(map(math.prod, shapes[:2])), make)


def streaming(p: Problem) -> Case:
    shape = [p[name] for name in ("outer", "rows", "length", "inner", "elements") if name in p]

    def make() -> Callable[[], Tensor]:
        x = normal(p, *shape)
        if p.op == "norm":
            return functools.partial(getattr(F, f"{p['kind']}_norm"), x, x.shape[1:], x[0].clone(), eps=1e-5)
        return (
            functools.partial(F.softmax, x, 1) if p.op == "softmax" else functools.partial(getattr(F, p["function"]), x)
        )

    return Case(p, 0, 2 * math.prod(shape), make)


def case_of(text: str) -> Case:
    problem = Problem(text)
    return {"gemm": product, "conv": convolution, "attention": attention}.get(problem.op, streaming)(problem)


def random_cases(family: str, card: Peaks) -> Iterator[tuple[str, Case]]:
    draw = random.Random(family)
    op, fields = FAMILIES[family]
    while True:
        text = f"{op} {draw.choice(('f16', 'f16', 'bf16', 'f32'))} {fields(draw)}"
        if SHORTEST <= max((case := case_of(text)).limits(card)) <= LONGEST:
            yield text, case


def print_odd_shapes(card: Peaks) -> None:
    print_head("shape", "problem", "kernel", "µs", "share of the limit")
    for name, text in ODD_SHAPES.items():
        kernel, seconds = (case := case_of(text)).measure()
        arithmetic, memory = case.limits(card)
        share = f"{max(arithmetic, memory) / seconds:.1%} of {'arithmetic' if arithmetic > memory else 'copy'}"
        print_row(name, f"`{text}`", kernel, f"{seconds * 1e6:.1f}", share)


def print_random_shapes(card: Peaks, listed: int) -> None:
    print_head("family", "median time over the limit", "worst", "within 3 times the limit")
    ranked = []
    for family in FAMILIES:
        for _, (text, case) in zip(range(OF_EACH_FAMILY), random_cases(family, card), strict=False):
            kernel, seconds = case.measure()
            ranked.append((seconds / max(case.limits(card)), text, kernel))
        print_summary(family, [ratio for ratio, _, _ in ranked[-OF_EACH_FAMILY:]])
    print_summary("all", [ratio for ratio, _, _ in ranked])
    print_head("the worst problems", "kernel", "time over the limit")
    for ratio, text, kernel in sorted(ranked, reverse=True)[:listed]:
        print_row(f"`{text}`", kernel, f"{ratio:.1f}")


def print_summary(name: str, ratios: list[float]) -> None:
    within = sum(ratio <= 3 for ratio in ratios) / len(ratios)
    print_row(name, f"{statistics.median(ratios):.1f}", f"{max(ratios):.1f}", f"{within:.0%}")


def main(listed: int = 10) -> None:
    with torch.inference_mode():
        print_odd_shapes(peaks())
        print_random_shapes(peaks(), listed)


if __name__ == "__main__":
    main()
