"""Times norms, softmax, activations and interpolation against PyTorch's, on tensors that are far larger than L2."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from .timing import TYPES, kernel_of, ours_and_stock, print_head, print_row

ELEMENTS = 1 << 26


def problems(x: Tensor) -> Iterator[tuple[str, str, Callable[[], Tensor]]]:
    def rows(length: int) -> Tensor:
        return x[: ELEMENTS // length * length].view(-1, length)

    def vector(length: int) -> Tensor:
        return x[:length].abs() + 0.5

    for length in (320, 1280, 4096):
        w = vector(length)
        yield "norm", f"layer norm, {length}", functools.partial(F.layer_norm, rows(length), (length,), w, w)
    for length in (128, 4096):
        yield (
            "norm",
            f"RMS norm, {length}",
            functools.partial(F.rms_norm, rows(length), (length,), vector(length), 1e-6),
        )
    for channels, side in ((1280, 16), (320, 128), (128, 512)):
        images, w = rows(channels * side * side).view(-1, channels, side, side), vector(channels)
        yield "norm", f"group norm, {channels}x{side}x{side}", functools.partial(F.group_norm, images, 32, w, w)
    images, w = x.view(-1, 256, 64, 64), vector(256)
    last = images.contiguous(memory_format=torch.channels_last)
    yield "norm", "batch norm", functools.partial(F.batch_norm, images, w, w, w, w)
    yield "norm", "batch norm, channels last", functools.partial(F.batch_norm, last, w, w, w, w)
    for length in (77, 1024, 4096, 32000, 151936):
        yield "softmax", f"softmax, {length}", functools.partial(F.softmax, rows(length), -1)
    for name in ("silu", "gelu", "sigmoid", "tanh", "mish", "softplus", "elu", "softsign", "softshrink"):
        yield "pointwise", name, functools.partial(lambda name: getattr(F, name)(x), name)
    yield "pointwise", "gelu, tanh form", functools.partial(F.gelu, x, approximate="tanh")
    for mode in ("nearest", "bilinear"):
        yield "pointwise", f"{mode} x2", functools.partial(F.interpolate, images[:16], scale_factor=2, mode=mode)


def main() -> None:
    ratios: dict[str, list[float]] = {}
    for dtype in TYPES.values():
        for op, name, function in problems(torch.randn(ELEMENTS, dtype=dtype, device="cuda")):
            kernel_of(op, function)
            ours, theirs = ours_and_stock(function, 3)
            ratios.setdefault(name, []).append(ours / theirs)
    print_head("our time over PyTorch's", *TYPES)
    for name, row in ratios.items():
        print_row(name, *(f"{ratio:.2f}" for ratio in row))


if __name__ == "__main__":
    main()
