"""Lends PyTorch's cached memory to the kernels that stand in for cuBLAS and cuDNN.

On a full card, that cache holds nearly all the memory that is not in use. The core asks only after its own pool has
found too little, and never during a graph capture.
"""

import atexit
import functools
from typing import Any

import torch

from ._core import Allocate, Core, Release
from ._untraced import untraced


def cached_bytes(device: int) -> int:
    stats = torch._C._cuda_memoryStats(device)
    return int(stats["reserved_bytes"]["all"]["current"] - stats["allocated_bytes"]["all"]["current"])


def allocate(size: int, stream: int | None) -> Any:
    """Each stream has a cache of its own, and a library beside PyTorch may be calling on any."""
    try:
        if torch.cuda.is_initialized():
            device = torch._C._cuda_getDevice()
            own_stream = torch._C._cuda_getCurrentRawStream(device)
            if (stream or 0) == own_stream and size <= cached_bytes(device):
                return torch._C._cuda_cudaCachingAllocator_raw_alloc(size, own_stream)
    except RuntimeError:  # the cache is in pieces that are too small, or the allocator keeps no statistics
        pass
    return None


@functools.cache
def callbacks() -> tuple[Any, Any]:
    return Allocate(untraced(allocate)), Release(torch._C._cuda_cudaCachingAllocator_raw_delete)


def share(core: Core) -> None:
    core.share_allocator(*callbacks())
    atexit.register(stop_sharing, core)


def stop_sharing(core: Core) -> None:
    core.share_allocator(Allocate(), Release())
    atexit.unregister(stop_sharing)
