"""Seeded random problems of every forward operation but the factorisations, by family."""

import functools
import math
import random
from collections.abc import Callable


def size(draw: random.Random, least: int, most: int) -> int:
    """Log-uniform. Three in four are multiples of 8, as most sizes in models are."""
    value = round(math.exp(draw.uniform(math.log(least), math.log(most))))
    return value if value < 8 or draw.random() < 0.25 else value // 8 * 8


def product(draw: random.Random) -> str:
    return f"m={size(draw, 1, 65536)} n={size(draw, 16, 32768)} k={size(draw, 16, 16384)}"


def batched_product(draw: random.Random) -> str:
    return f"batch={size(draw, 2, 4096)} m={size(draw, 1, 4096)} n={size(draw, 16, 4096)} k={size(draw, 16, 4096)}"


def convolution(draw: random.Random, axes: int, kind: str = "dense") -> str:
    taps = draw.choice((1, 3, 3, 3, 5, 7)[: 4 if axes == 3 else 6] if kind == "dense" else (3, 4, 5))
    cin = size(draw, 3, 1024)
    fields = {
        "n": size(draw, 1, 32),
        "cin": cin,
        "cout": cin if kind == "depthwise" else size(draw, 3, 1024),
        "groups": cin if kind == "depthwise" else 1,
        "size": "x".join(str(size(draw, 8, (65536, 512, 64)[axes - 1])) for _ in range(axes)),
        "filter": "x".join([str(taps)] * axes),
        "pad": (taps - 1) // 2,
        "stride": 2 if kind == "transposed" else draw.choice((1, 1, 1, 2)),
        "transposed": int(kind == "transposed"),
        "channels_last": int(axes > 1 and draw.random() < 0.25),
    }
    return " ".join(f"{name}={value}" for name, value in fields.items())


def attention(draw: random.Random) -> str:
    keys = size(draw, 8, 16384)
    queries = draw.choice((keys, keys, 1, size(draw, 8, 16384)))
    kv_heads, dim = size(draw, 1, 32), draw.choice((32, 40, 64, 64, 72, 80, 96, 128, 128, 160, 256, 512))
    heads, causal = kv_heads * draw.choice((1, 1, 1, 4)), int(queries == keys and draw.random() < 0.3)
    return (
        f"batch={size(draw, 1, 4096)} heads={heads} kv_heads={kv_heads} q={queries} kv={keys} dim={dim} causal={causal}"
    )


def norm(draw: random.Random) -> str:
    return f"kind={draw.choice(('layer', 'rms'))} rows={size(draw, 8, 1 << 21)} length={size(draw, 16, 65536)}"


def softmax(draw: random.Random) -> str:
    inner = draw.choice((1, 1, 1, size(draw, 2, 4096)))
    return f"outer={size(draw, 1, 1 << 22)} length={size(draw, 4, 1 << 18 if inner == 1 else 1024)} inner={inner}"


def activation(draw: random.Random) -> str:
    return (
        f"function={draw.choice(('silu', 'gelu', 'sigmoid', 'tanh', 'mish'))} elements={size(draw, 1 << 20, 1 << 28)}"
    )


#: Each has its operation, and draws the fields of a problem.
FAMILIES: dict[str, tuple[str, Callable[[random.Random], str]]] = {
    "product": ("gemm", product),
    "batched product": ("gemm", batched_product),
    **{f"{axes}D convolution": ("conv", functools.partial(convolution, axes=axes)) for axes in (1, 2, 3)},
    **{
        f"{kind} convolution": ("conv", functools.partial(convolution, axes=2, kind=kind))
        for kind in ("depthwise", "transposed")
    },
    "attention": ("attention", attention),
    "norm": ("norm", norm),
    "softmax": ("softmax", softmax),
    "activation": ("pointwise", activation),
}
