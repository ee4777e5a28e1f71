"""Sample calls for `cmpshim tune`. They go through PyTorch, so that they meet its cuDNN plans and its own kernels."""

import importlib

import torch
from torch import Tensor

from .._problem import Problem, Skipped
from ._plans import DTYPES

DEVICE = "cuda"


def normal(problem: Problem, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=DTYPES[problem.dtype], device=DEVICE)


def laid_out(problem: Problem, x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if problem["channels_last"] else x


def run(problem: Problem) -> None:
    try:
        with torch.inference_mode():
            importlib.import_module(f"{__package__}.ops.{problem.kind}").sample(problem)
    except torch.OutOfMemoryError:
        raise Skipped("there is too little GPU memory") from None
    finally:
        torch.cuda.empty_cache()
