"""Plans linalg.qr."""

import math

import torch
from torch import Tensor

from ..._problem import Problem
from .._matrices import TYPES, batch_of, by_columns, packed
from .._plans import Declined, Layout, Operation, Plan
from .._samples import normal

LAYOUT = Layout("qr")
MODES = {"none": "r", "reduced": "reduced", "full": "complete"}
VECTORS = {mode: LAYOUT.numbers[vectors] for vectors, mode in MODES.items()}


def qr(a: Tensor, mode: str = "reduced") -> Plan:
    if mode not in VECTORS:
        raise Declined
    a = batch_of(a)
    *batch, m, n = a.shape
    inner = m if mode == "complete" else min(m, n)
    q, r = a.new_empty(0) if mode == "r" else by_columns(a, m, inner), by_columns(a, inner, n)
    options = TYPES[a.dtype], VECTORS[mode], math.prod(batch), m, n
    return (q, r), LAYOUT.pack(*options, *packed(a), *packed(q), *packed(r)), a


OPERATIONS = [Operation("linalg_qr", LAYOUT.op, qr, effort=4)]


def sample(p: Problem) -> None:
    torch.linalg.qr(normal(p, p["batch"], p["m"], p["n"]), MODES[p["vectors"]])
