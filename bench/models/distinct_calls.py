"""Finds the calls that a model repeats, so that a profiler need see only one of each."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def describe(argument: Any) -> str:
    """All that PyTorch and the vendor's libraries choose their kernels by."""
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(describe, argument))}]"
    if not isinstance(argument, torch.Tensor):
        return repr(argument)
    strides = [stride if size > 1 else 0 for stride, size in zip(argument.stride(), argument.shape, strict=True)]
    misalignment = argument.storage_offset() * argument.element_size() % 256
    return f"{argument.device.type}:{argument.dtype}{list(argument.shape)}{strides}+{misalignment}"


def bytes_in(value: Any) -> int:
    """Of the tensors in it. An axis that is broadcast counts once."""
    if isinstance(value, list | tuple):
        return sum(map(bytes_in, value))
    if not isinstance(value, torch.Tensor):
        return 0
    sizes = (size for size, stride in zip(value.shape, value.stride(), strict=True) if stride != 0)
    return int(math.prod(sizes) * value.element_size())


class DistinctCalls(TorchDispatchMode):  # type: ignore[misc]
    """Counts the calls made inside by their description. The first of each kind runs inside `around(its number)`."""

    def __init__(self, around: Callable[[int], AbstractContextManager[Any]]) -> None:
        super().__init__()
        self.around = around
        self.calls: dict[str, dict[str, Any]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """A compiled graph stays compiled, and we see the calls that it makes."""
        return True

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        return self.count(operator.__name__, [*args, *kwargs.items()], lambda: operator(*args, **kwargs))

    def count(self, name: str, arguments: list[Any], run: Callable[[], Any]) -> Any:
        call = f"{name} {describe(arguments)}"
        if call in self.calls:
            self.calls[call]["repeats"] += 1
            return run()
        with self.around(len(self.calls)):
            result = run()
        self.calls[call] = {"call": call, "repeats": 1, "bytes_in": bytes_in(arguments), "bytes_out": bytes_in(result)}
        return result

    def with_generated_kernels(self) -> AbstractContextManager[Any]:
        """Inductor launches its own without the dispatcher. Their outputs are among their arguments."""
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        launch = CachingAutotuner.run

        def counted(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            return self.count(f"{kernel.fn.__name__}.default", list(args), lambda: launch(kernel, *args, **kwargs))

        return mock.patch.object(CachingAutotuner, "run", counted)
