"""Makes the calls that go through PyTorch, so that they meet its cuDNN plans and its own kernels."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .problem import Problem, Skipped

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
TYPES |= {"f64": torch.float64, "c64": torch.complex64, "c128": torch.complex128}
DEVICE = "cuda"


def normal(problem: Problem, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=TYPES[problem.dtype], device=DEVICE)


def laid_out(problem: Problem, x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if problem.number("channels_last", 0) else x


def conv(p: Problem) -> None:
    size, groups, transposed = p.numbers("size"), p.number("groups", 1), p.number("transposed", 0)

    def per_axis(name: str, default: int) -> list[int]:
        numbers = p.numbers(name) if name in p.fields else [default]
        return (numbers * len(size))[-len(size) :]

    first, second = (p.number("cin"), p.number("cout")) if transposed else (p.number("cout"), p.number("cin"))
    x = laid_out(p, normal(p, p.number("n", 1), p.number("cin"), *size))
    weight = laid_out(p, normal(p, first, second // groups, *per_axis("filter", 1)) * 0.02)
    bias = normal(p, p.number("cout")) if p.number("bias", 0) else None
    geometry = per_axis("stride", 1), per_axis("pad", 0), per_axis("dilation", 1)
    torch.convolution(x, weight, bias, *geometry, bool(transposed), [0] * len(size), groups)


def back_end_of(p: Problem, choose: Callable[[], int]) -> contextlib.AbstractContextManager[object]:
    """That of the problem's `plan`, if it has one and this card can run the call on it. Else PyTorch's default."""
    with contextlib.suppress(Skipped, RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with sdpa_kernel(wanted := SDPBackend(p.number("plan"))):
            choose()
        return cast(contextlib.AbstractContextManager[object], sdpa_kernel(wanted))
    return contextlib.nullcontext()


def attention(p: Problem) -> None:
    batch, heads, dim, queries, keys = p.number("batch", 1), p.number("heads", 1), *map(p.number, ("dim", "q", "kv"))
    kv_heads, kind = p.number("kv_heads", heads), p.fields.get("mask", "causal" if p.number("causal", 0) else "none")
    shapes = (queries, heads, dim), (keys, kv_heads, dim), (keys, kv_heads, p.number("value_dim", dim))
    q, k, v = (normal(p, batch, *shape).transpose(1, 2) for shape in shapes)
    mask = normal(p, queries, keys) if kind in ("boolean", "additive") else None
    mask = mask > -1 if mask is not None and kind == "boolean" else mask
    options = {"is_causal": kind == "causal", "enable_gqa": kv_heads != heads}
    with back_end_of(p, lambda: torch._fused_sdp_choice(q, k, v, mask, **options)):
        functional.scaled_dot_product_attention(q, k, v, mask, **options)


def norm(p: Problem) -> None:
    rows, length, inner, kind = (
        p.number("rows"),
        p.number("length"),
        p.number("inner", 1),
        p.fields.get("kind", "layer"),
    )
    x, weight = normal(p, rows, length // inner, inner), normal(p, length // inner).abs() + 0.5
    if kind == "layer":
        functional.layer_norm(x.flatten(1), (length,), weight, weight)
    elif kind == "rms":
        functional.rms_norm(x.flatten(1), (length,), weight, 1e-6)
    elif kind == "group":
        functional.group_norm(x, 1, weight, weight)
    else:
        functional.batch_norm(x, weight, weight, weight, weight)


def softmax(p: Problem) -> None:
    x = normal(p, p.number("outer", 1), p.number("length"), p.number("inner", 1))
    torch._softmax(x, 1, p.fields.get("out", p.dtype) != p.dtype)


def resample(p: Problem, name: str) -> None:
    """The key holds only the numbers of pixels, so one axis has them all."""
    ones = [1] * (p.number("axes") - 1)
    x = laid_out(p, normal(p, p.number("batch", 1), p.number("channels"), *ones, p.number("in")))
    modes = {"linear": ("linear", "bilinear", "trilinear")[len(ones)], "cubic": "bicubic"}
    functional.interpolate(x, [*ones, p.number("out")], mode=modes.get(name, name.replace("_", "-")))


def pointwise(p: Problem) -> None:
    name = p.fields.get("function", "silu")
    if "axes" in p.fields:
        return resample(p, name)
    functions = {"gelu_tanh": functools.partial(functional.gelu, approximate="tanh")}
    functions |= {known: getattr(functional, known) for known in ("silu", "gelu", "sigmoid", "tanh", "mish")}
    functions |= {known: getattr(functional, known) for known in ("softplus", "elu", "softsign", "softshrink")}
    count, skipped = p.number("elements"), 1 - p.number("aligned", 1)
    x = normal(p, count + skipped)[skipped:]
    functions[name](normal(p, 2, count)[:, skipped : skipped + count // 2] if p.number("strided", 0) else x)
    return None


def eigh(p: Problem) -> None:
    a = normal(p, p.number("batch", 1), p.number("n"), p.number("n"))
    (torch.linalg.eigh if p.number("vectors", 1) else torch.linalg.eigvalsh)(a)


OPERATIONS: dict[str, Callable[[Problem], None]] = {
    function.__name__: function for function in (conv, attention, norm, softmax, pointwise, eigh)
}


def run(problem: Problem) -> None:
    try:
        with torch.inference_mode():
            OPERATIONS[problem.op](problem)
    except torch.OutOfMemoryError:
        raise Skipped("there is too little GPU memory") from None
    finally:
        torch.cuda.empty_cache()
