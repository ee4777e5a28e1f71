"""What the planners share.

A planner takes an operation's arguments, as its schema has them. It allocates the result, and packs the call for the
core; or it raises Declined. It declines every call that PyTorch would refuse, so that the error is PyTorch's.
"""

import dataclasses
import enum
import functools
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._core import ABI

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
DTYPES |= {"f64": torch.float64, "c64": torch.complex64, "c128": torch.complex128}


def type_numbers(*names: str) -> dict[torch.dtype, int]:
    return {DTYPES[name]: ABI["types"].index(name) for name in names}


TYPES = type_numbers("f16", "bf16", "f32")
PLAIN = (Tensor, torch.nn.Parameter)

#: The result, the packed call, and the first argument or a copy that stands for it.
Plan = tuple[Any, bytes, Tensor]


class Layout:
    """Of a row in shim/ops/list.hpp. `pack` takes the members that the CMPSHIM_PACKED of its struct names."""

    def __init__(self, name: str) -> None:
        entry = ABI["layouts"][name]
        self.op: int = entry["op"]
        self.pack: Callable[..., bytes] = functools.partial(struct.Struct("q" + entry["format"]).pack, entry["kind"])
        #: Of the enumerators that its members take, by name.
        self.numbers: dict[str, int] = {word: i for words in entry["enums"] for i, word in enumerate(words)}


class Role(enum.Enum):
    ALONE = enum.auto()
    FRONT = enum.auto()  #: it chooses among back ends that are overridden too
    BACK_END = enum.auto()


class Declined(Exception):
    def __init__(self, reason: str = "unknown_call") -> None:
        #: As the report names it.
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class Operation:
    name: str
    op: int
    plan: Callable[..., Plan]
    #: Its host time, against that of an activation.
    effort: float = 1
    #: For one that works in place: the operation that PyTorch's trials run instead.
    tried_as: str | None = None
    #: Turns the planned result into the operation's, or into None if PyTorch must compute it after all.
    finish: Callable[[Any], Any] | None = None
    role: Role = Role.ALONE


def type_of(x: Tensor) -> int:
    number = TYPES.get(x.dtype)
    if number is None or x.numel() == 0:
        raise Declined
    return number


def check_beside(other: Tensor, x: Tensor, dtype: torch.dtype) -> None:
    if type(other) not in PLAIN or other.dtype is not dtype or other.get_device() != x.get_device():
        raise Declined


def vector_address(vector: Tensor | None, x: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> int:
    """Of an optional weight or bias."""
    if vector is None:
        return 0
    check_beside(vector, x, dtype)
    if vector.shape != shape or not vector.is_contiguous():
        raise Declined
    return vector.data_ptr()


def with_three_axes(numbers: tuple[int, ...], filler: int) -> tuple[int, ...]:
    """A batched tensor's sizes or strides, with leading spatial axes added."""
    return (*numbers[:2], *(filler,) * (5 - len(numbers)), *numbers[2:])
