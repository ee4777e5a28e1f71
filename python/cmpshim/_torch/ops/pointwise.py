"""Plans the activations."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..._problem import Problem
from .._plans import Declined, Layout, Operation, Plan, type_of
from .._samples import normal

LAYOUT = Layout("pointwise")
FUNCTIONS = LAYOUT.numbers

Parameters = tuple[float, float, float]


def as_rows(x: Tensor) -> tuple[int, int, int] | None:
    """Its elements, in the order of memory, as a count of contiguous rows, their length, and their stride."""
    runs = [[1, 1]]
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if stride == runs[-1][0] * runs[-1][1]:
            runs[-1][1] *= size
        elif size > 1:
            runs.append([stride, size])
    length = runs[0][1]
    if len(runs) == 1:
        return 1, length, length
    return (runs[1][1], length, runs[1][0]) if len(runs) == 2 and runs[1][0] > length else None


def apply(function: int, in_place: bool, x: Tensor, parameters: Parameters = (0, 0, 0)) -> Plan:
    number, count = type_of(x), x.numel()
    rows = (1, count, count) if x.is_contiguous() else as_rows(x)
    if rows is None:
        raise Declined
    # It keeps the order of x's axes in memory, and closes the gaps.
    y = x if in_place else torch.empty_like(x)
    return y, LAYOUT.pack(function, number, *rows, *parameters, x.data_ptr(), y.data_ptr()), x


def checked(first: float, second: float = 1, third: float = 1) -> Parameters:
    """PyTorch refuses a scalar that is complex, or that its kernel's type cannot hold."""
    if not all(isinstance(value, int | float) and abs(value) <= 65504 for value in (first, second, third)):
        raise Declined
    return first, second, third


def gelu(in_place: bool, x: Tensor, *, approximate: str = "none") -> Plan:
    if approximate not in ("none", "tanh"):
        raise Declined
    return apply(FUNCTIONS["gelu" if approximate == "none" else "gelu_tanh"], in_place, x)


def elu(in_place: bool, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Plan:
    return apply(FUNCTIONS["elu"], in_place, x, checked(alpha, scale, input_scale))


def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Plan:
    return apply(FUNCTIONS["softplus"], False, x, checked(beta, threshold))


def softshrink(x: Tensor, lambd: float = 0.5) -> Plan:
    if checked(lambd)[0] < 0:
        raise Declined
    return apply(FUNCTIONS["softshrink"], False, x, (lambd, 0, 0))


def both_ways(name: str, plan: Callable[..., Plan]) -> list[Operation]:
    return [
        Operation(name, LAYOUT.op, functools.partial(plan, False)),
        Operation(f"{name}_", LAYOUT.op, functools.partial(plan, True), tried_as=name),
    ]


OPERATIONS = [
    *both_ways("silu", functools.partial(apply, FUNCTIONS["silu"])),
    *both_ways("sigmoid", functools.partial(apply, FUNCTIONS["sigmoid"])),
    *both_ways("tanh", functools.partial(apply, FUNCTIONS["tanh"])),
    *both_ways("mish", functools.partial(apply, FUNCTIONS["mish"])),
    *both_ways("gelu", gelu),
    *both_ways("elu", elu),
    Operation("softplus", LAYOUT.op, softplus),
    Operation("softshrink", LAYOUT.op, softshrink),
    Operation("softsign", LAYOUT.op, functools.partial(apply, FUNCTIONS["softsign"], False)),
]


def sample(p: Problem) -> None:
    count, skipped = p["elements"], int(p["aligned"] == 0)
    x = normal(p, 2, count)[:, skipped : skipped + count // 2] if p["strided"] else normal(p, count + skipped)[skipped:]
    if p["function"] == "gelu_tanh":
        functional.gelu(x, approximate="tanh")
    else:
        getattr(functional, p["function"])(x)
