"""Plans the operation behind linalg.svd and linalg.svdvals, and so behind pinv, matrix_rank, cond and some norms."""

import torch
from torch import Tensor

from ..._problem import Problem
from .._matrices import TYPES, batch_of, by_columns, packed
from .._plans import Declined, Layout, Operation, Plan
from .._samples import normal

LAYOUT = Layout("svd")


def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None) -> Plan:
    if driver is not None:
        raise Declined
    a = batch_of(a)
    *batch, m, n = a.shape
    rank = min(m, n)
    values = a.new_empty((*batch, rank), dtype=a.dtype.to_real())
    faults = a.new_empty(values.numel() // rank, dtype=torch.int32)
    u = by_columns(a, m, m if full_matrices else rank) if compute_uv else a.new_empty(0)
    vh = a.new_empty((*batch, n if full_matrices else rank, n)) if compute_uv else a.new_empty(0)
    vectors = LAYOUT.numbers["none" if not compute_uv else "full" if full_matrices and m != n else "reduced"]
    matrices = (a, u, vh) if m >= n else [x.mT if x.numel() else x for x in (a, vh, u)]
    options = TYPES[a.dtype], vectors, faults.numel(), max(m, n), rank
    tensors = *(number for x in matrices for number in packed(x)), values.data_ptr(), faults.data_ptr()
    return (u, values, vh, faults), LAYOUT.pack(*options, *tensors), a


def finish(result: tuple[Tensor, Tensor, Tensor, Tensor]) -> tuple[Tensor, ...] | None:
    """It waits for the GPU, as PyTorch does here. After any fault, the result or the error is to be PyTorch's own."""
    return None if result[3].any() else result[:3]


OPERATIONS = [Operation("_linalg_svd", LAYOUT.op, svd, effort=5, finish=finish)]


def sample(p: Problem) -> None:
    a = normal(p, p["batch"], p["m"], p["n"])
    if p["vectors"] == "none":
        torch.linalg.svdvals(a)
    else:
        torch.linalg.svd(a, full_matrices=p["vectors"] == "full")
