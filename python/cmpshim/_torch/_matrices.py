"""What the planners of the batched factorisations share."""

from torch import Tensor

from ._plans import Declined, type_numbers

TYPES = type_numbers("f32", "f64", "c64", "c128")


def batch_of(a: Tensor) -> Tensor:
    """It, or a copy, with one step from each matrix to the next."""
    if a.dtype not in TYPES or a.ndim < 2 or a.numel() == 0:
        raise Declined
    return a if a.ndim <= 3 else a.contiguous()


def by_columns(like: Tensor, rows: int, columns: int) -> Tensor:
    """A new matrix for each of a batch, with each column contiguous, as cuSOLVER leaves them."""
    return like.new_empty((*like.shape[:-2], columns, rows)).mT


def packed(x: Tensor) -> tuple[int, ...]:
    """As the core's `Matrices`."""
    return (x.data_ptr(), *x.view(-1, *x.shape[-2:]).stride()) if x.numel() else (0, 0, 0, 0)
