"""Plans softmax."""

import math

import torch
from torch import Tensor

from ..._problem import Problem
from .._plans import TYPES, Declined, Layout, Operation, Plan, type_of
from .._samples import normal

LAYOUT = Layout("softmax")


def softmax(x: Tensor, dim: int, half_to_float: bool) -> Plan:
    number, shape = type_of(x), x.shape
    if not -len(shape) <= dim < len(shape) or (half_to_float and x.dtype is not torch.float16):
        raise Declined
    dim %= len(shape)
    x = x.contiguous()
    y = x.new_empty(shape, dtype=torch.float32 if half_to_float else x.dtype)
    sizes = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    return y, LAYOUT.pack(number, TYPES[y.dtype], *sizes, x.data_ptr(), y.data_ptr()), x


OPERATIONS = [Operation("_softmax", LAYOUT.op, softmax)]


def sample(p: Problem) -> None:
    torch._softmax(normal(p, p["outer"], p["length"], p["inner"]), 1, p["out"] != p.dtype)
