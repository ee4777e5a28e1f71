"""Plans the convolutions that PyTorch runs without cuDNN."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._problem import Problem
from .._plans import Declined, Layout, Operation, Plan, check_beside, type_of, vector_address, with_three_axes
from .._samples import laid_out, normal

LAYOUT = Layout("conv")


def per_axis(numbers: Sequence[int] | None, axes: int, default: int) -> tuple[int, ...]:
    if numbers is not None and len(numbers) != axes:
        raise Declined
    return (default,) * axes if numbers is None else tuple(numbers)


def packed(tensor: Tensor) -> tuple[int, ...]:
    return tensor.data_ptr(), *with_three_axes(tensor.shape, 1), *with_three_axes(tensor.stride(), 0)


def convolution(
    axes: int,
    depthwise: bool,
    x: Tensor,
    weight: Tensor,
    kernel_size: Sequence[int],
    bias: Tensor | None = None,
    stride: Sequence[int] | None = None,
    padding: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
) -> Plan:
    """It is transposed if it has an `output_padding`. The core checks that the sizes agree."""
    number, transposed = type_of(x), output_padding is not None
    check_beside(weight, x, x.dtype)
    if x.ndim != axes + 2 or weight.ndim != x.ndim or weight.shape[2:] != tuple(kernel_size) or weight.numel() == 0:
        raise Declined
    if weight.shape[0 if transposed else 1] != (1 if depthwise else x.shape[1]):
        raise Declined
    strides, pads, dilations = per_axis(stride, axes, 1), per_axis(padding, axes, 0), per_axis(dilation, axes, 1)
    extras = per_axis(output_padding, axes, 0)
    if min(strides) < 1:
        raise Declined
    out = [
        (size - 1) * step - 2 * pad + gap * (taps - 1) + extra + 1
        if transposed
        else (size + 2 * pad - gap * (taps - 1) - 1) // step + 1
        for size, taps, step, pad, gap, extra in zip(
            x.shape[2:], kernel_size, strides, pads, dilations, extras, strict=True
        )
    ]
    if min(out) < 1:
        raise Declined
    channels = weight.shape[1 if transposed else 0]
    bias_address = vector_address(bias, x, x.dtype, (channels,))
    y = x.new_empty((x.shape[0], channels, *out))
    ones, zeros = (1,) * (3 - axes), (0,) * (3 - axes)
    geometry = *ones, *strides, *zeros, *pads, *ones, *dilations
    return y, LAYOUT.pack(number, transposed, *geometry, *packed(x), *packed(weight), *packed(y), bias_address), x


def transposed_convolution(
    axes: int,
    x: Tensor,
    weight: Tensor,
    kernel_size: Sequence[int],
    bias: Tensor | None = None,
    stride: Sequence[int] | None = None,
    padding: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
) -> Plan:
    extras = per_axis(output_padding, axes, 0)
    return convolution(axes, False, x, weight, kernel_size, bias, stride, padding, dilation, extras)


OPERATIONS = [
    Operation(name, LAYOUT.op, plan, effort=3)
    for name, plan in [
        ("_conv_depthwise2d", functools.partial(convolution, 2, True)),
        ("conv_depthwise3d", functools.partial(convolution, 3, True)),
        ("_slow_conv2d_forward", functools.partial(convolution, 2, False)),
        ("slow_conv_dilated2d", functools.partial(convolution, 2, False)),
        ("slow_conv_dilated3d", functools.partial(convolution, 3, False)),
        ("slow_conv_transpose2d", functools.partial(transposed_convolution, 2)),
        ("slow_conv_transpose3d", functools.partial(transposed_convolution, 3)),
    ]
]


def sample_arguments(p: Problem) -> tuple[Any, ...]:
    first, second = (p["cin"], p["cout"]) if p["transposed"] else (p["cout"], p["cin"])
    x = laid_out(p, normal(p, p["n"], p["cin"], *p["size"]))
    weight = laid_out(p, normal(p, first, second // p["groups"], *p["filter"]) * 0.02)
    bias = normal(p, p["cout"]) if p["bias"] else None
    geometry = p["stride"], p["pad"], p["dilation"]
    return x, weight, bias, *geometry, bool(p["transposed"]), [0] * len(p["size"]), p["groups"]


def sample(p: Problem) -> None:
    torch.convolution(*sample_arguments(p))
