"""Plans the operation behind linalg.eigh and linalg.eigvalsh."""

import torch
from torch import Tensor

from ..._problem import Problem
from .._matrices import TYPES, batch_of
from .._plans import Declined, Layout, Operation, Plan
from .._samples import normal

LAYOUT = Layout("eigh")


def eigh(a: Tensor, uplo: str = "L", compute_v: bool = True) -> Plan:
    a = batch_of(a)
    shape, n = a.shape, a.shape[-1]
    if shape[-2] != n or uplo not in ("L", "U", "l", "u"):
        raise Declined
    upper = uplo in "Uu"
    matrices = a.view(-1, n, n).mT if upper else a.view(-1, n, n)
    batch = matrices.shape[0]
    values = a.new_empty(shape[:-1], dtype=a.dtype.to_real())
    columns = a.new_empty(shape)
    faults = a.new_empty(batch + 1, dtype=torch.int32)
    options = TYPES[a.dtype], upper, compute_v, batch, n, *matrices.stride()
    packed = LAYOUT.pack(*options, a.data_ptr(), values.data_ptr(), columns.data_ptr(), faults.data_ptr())
    return (values, columns, faults, compute_v), packed, a


def finish(result: tuple[Tensor, Tensor, Tensor, bool]) -> tuple[Tensor, Tensor] | None:
    """It waits for the GPU, as PyTorch does here. After any fault, the result or the error is to be PyTorch's own."""
    values, columns, faults, compute_v = result
    if faults.any():
        return None
    return values, columns.transpose_(-1, -2) if compute_v else columns.new_empty(0)


OPERATIONS = [Operation("_linalg_eigh", LAYOUT.op, eigh, effort=4, finish=finish)]


def sample(p: Problem) -> None:
    (torch.linalg.eigh if p["vectors"] else torch.linalg.eigvalsh)(normal(p, p["batch"], p["n"], p["n"]))
