"""Plans the operation behind linalg.svd and linalg.svdvals, and so behind pinv, matrix_rank, cond and some norms."""

import torch
from torch import Tensor

from ..._problem import Problem
from .._plans import Declined, Layout, Operation, Plan, type_numbers
from .._samples import normal

LAYOUT = Layout("svd")
TYPES = type_numbers("f32", "f64", "c64", "c128")


def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None) -> Plan:
    if a.dtype not in TYPES or a.ndim < 2 or a.numel() == 0 or driver is not None:
        raise Declined
    a = a if a.ndim <= 3 else a.contiguous()
    *batch, m, n = a.shape
    rank = min(m, n)
    values = a.new_empty((*batch, rank), dtype=a.dtype.to_real())
    faults = a.new_empty(values.numel() // rank, dtype=torch.int32)
    # Each singular vector is contiguous, as cuSOLVER leaves them.
    u = a.new_empty((*batch, m if full_matrices else rank, m)).mT if compute_uv else a.new_empty(0)
    vh = a.new_empty((*batch, n if full_matrices else rank, n)) if compute_uv else a.new_empty(0)

    def packed(x: Tensor) -> tuple[int, ...]:
        if x.numel() == 0:
            return 0, 0, 0, 0
        matrices = x.view(-1, *x.shape[-2:])
        return x.data_ptr(), *(matrices if m >= n else matrices.mT).stride()

    vectors = LAYOUT.numbers["none" if not compute_uv else "full" if full_matrices and m != n else "reduced"]
    left, right = (u, vh) if m >= n else (vh, u)
    options = TYPES[a.dtype], vectors, faults.numel(), max(m, n), rank
    tensors = *packed(a), *packed(left), *packed(right), values.data_ptr(), faults.data_ptr()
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
