"""Plans interpolation."""

import functools

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from ..._problem import Problem
from .._plans import Declined, Layout, Operation, Plan, type_of, with_three_axes
from .._samples import laid_out, normal

LAYOUT = Layout("resample")
NEAREST, NEAREST_EXACT, LINEAR, CUBIC = (
    LAYOUT.numbers[kind] for kind in ("nearest", "nearest_exact", "linear", "cubic")
)


def step(size: int, out: int, scale: float | None, align_corners: bool) -> float:
    if align_corners:
        return (size - 1) / (out - 1) if out > 1 else 0
    if scale is None or scale <= 0:
        return size / out
    if size == out and scale != 1:  # some of PyTorch's kernels copy such an axis, and some do not
        raise Declined
    return 1 / scale


def resample(kind: int, axes: int, x: Tensor, out: list[int], align_corners: bool, *scales: float | None) -> Plan:
    number, shape = type_of(x), x.shape
    if len(shape) != axes + 2 or len(out) != axes or min(out) < 1:
        raise Declined
    scales += (None,) * axes
    along: list[float] = [1, 1, 1] * (3 - axes)
    for size, wanted, scale in zip(shape[2:], out, scales, strict=False):
        along += size, wanted, step(size, wanted, scale, align_corners)
    layout = torch.contiguous_format if x.stride(1) != 1 and x.is_contiguous() else suggest_memory_format(x)
    y = torch.empty((*shape[:2], *out), dtype=x.dtype, device=x.device, memory_format=layout)
    options = kind, number, align_corners, layout != torch.contiguous_format, axes
    geometry = shape[0], shape[1], *along, *with_three_axes(x.stride(), 0)
    return y, LAYOUT.pack(*options, *geometry, x.data_ptr(), y.data_ptr()), x


def nearest(kind: int, axes: int, x: Tensor, out: list[int], *scales: float | None) -> Plan:
    return resample(kind, axes, x, out, False, *scales)


PLANS = {
    **{f"upsample_nearest{axes}d": functools.partial(nearest, NEAREST, axes) for axes in (1, 2, 3)},
    **{f"_upsample_nearest_exact{axes}d": functools.partial(nearest, NEAREST_EXACT, axes) for axes in (1, 2, 3)},
    "upsample_linear1d": functools.partial(resample, LINEAR, 1),
    "upsample_bilinear2d": functools.partial(resample, LINEAR, 2),
    "upsample_trilinear3d": functools.partial(resample, LINEAR, 3),
    "upsample_bicubic2d": functools.partial(resample, CUBIC, 2),
}
OPERATIONS = [Operation(name, LAYOUT.op, plan, effort=2) for name, plan in PLANS.items()]


def sample(p: Problem) -> None:
    ones, name = [1] * (p["axes"] - 1), p["function"]
    x = laid_out(p, normal(p, p["batch"], p["channels"], *ones, p["in"]))
    modes = {"linear": ("linear", "bilinear", "trilinear")[len(ones)], "cubic": "bicubic"}
    torch.nn.functional.interpolate(x, [*ones, p["out"]], mode=modes.get(name, name.replace("_", "-")))
