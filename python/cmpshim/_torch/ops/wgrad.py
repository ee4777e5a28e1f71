"""A filter's gradient reaches the core through cuDNN, or through cuBLAS where PyTorch uses im2col."""

import torch

from ..._problem import Problem
from .._plans import Operation
from . import conv

OPERATIONS: list[Operation] = []


def sample(p: Problem) -> None:
    x, weight, _, *geometry = arguments = conv.sample_arguments(p)
    grad = torch.randn_like(torch.convolution(*arguments))
    torch.ops.aten.convolution_backward(grad, x, weight, None, *geometry, [False, True, False])
