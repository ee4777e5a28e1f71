"""Plans linalg.lstsq, for the one driver that PyTorch has on a GPU."""

import math

import torch
from torch import Tensor

from ..._problem import Problem
from .._matrices import TYPES, batch_of, by_columns, packed
from .._plans import Declined, Layout, Operation, Plan, check_beside
from .._samples import normal

LAYOUT = Layout("lstsq")


def lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Plan:
    """That driver has no use for `rcond`."""
    if driver != "gels" and not (driver is None and a.is_cuda):
        raise Declined
    a = batch_of(a)
    check_beside(b, a, a.dtype)
    *batch, m, n = a.shape
    is_vector = b.shape == a.shape[:-1]
    b = b[..., None] if is_vector else b
    if b.ndim != a.ndim or b.shape[-2] != m:
        raise Declined
    if any(own not in (1, size) for own, size in zip(b.shape[:-2], batch, strict=True)):
        raise Declined
    b = batch_of(b.expand(*batch, m, -1))
    x, faults = by_columns(a, max(m, n), b.shape[-1]), a.new_empty(math.prod(batch), dtype=torch.int32)
    options = TYPES[a.dtype], faults.numel(), m, n, b.shape[-1]
    call = LAYOUT.pack(*options, *packed(a), *packed(b), *packed(x), faults.data_ptr())
    # B may be a copy, which must live until the call is queued.
    return (x, faults, n, is_vector, b), call, a


def finish(result: tuple[Tensor, Tensor, int, bool, Tensor]) -> tuple[Tensor, ...] | None:
    """It waits for the GPU, as PyTorch does here. After any fault, the result or the error is to be PyTorch's own."""
    x, faults, n, is_vector, _ = result
    if faults.any():
        return None
    nothing = x.new_empty(0, dtype=x.dtype.to_real())
    residuals = x[..., n:, :].abs().square().sum(-2) if x.shape[-2] > n else nothing.clone()
    kept = x[..., :n, 0] if is_vector else x[..., :n, :]
    # A view would make autograd refuse to change the solution in place.
    solution = x.new_empty(0).set_(x.untyped_storage(), 0, kept.shape, kept.stride())
    return solution, residuals, nothing.long(), nothing


OPERATIONS = [Operation("linalg_lstsq", LAYOUT.op, lstsq, effort=20, finish=finish)]


def sample(p: Problem) -> None:
    torch.linalg.lstsq(normal(p, p["batch"], p["m"], p["n"]), normal(p, p["batch"], p["m"], p["rhs"]), driver="gels")
