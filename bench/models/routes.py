"""Makes PyTorch take the code paths that it takes on Turing."""

import contextlib
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextlib.contextmanager
def turing_routes() -> Iterator[None]:
    """Turing has no TF32, and neither flash attention nor cuDNN's."""
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    ):
        yield
