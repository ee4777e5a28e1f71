"""The ways to put a Python function in front of one of PyTorch's kernels, and to call that kernel from it."""

import abc
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey

from ._untraced import skip_own_frame

#: Takes the call's dispatch keys, and then the operation's arguments.
Kernel = Callable[..., Any]
KeySet = Any

HAS_GET_KERNEL = hasattr(torch.library, "get_kernel")
AFTER_SELECT = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)


class Hook(abc.ABC):
    #: Whether it comes before autograd, and must leave alone whatever needs a gradient.
    sees_gradients = False

    @abc.abstractmethod
    def attach(self, kernel: Kernel) -> None: ...

    @abc.abstractmethod
    def detach(self) -> None: ...

    def can_detach(self) -> bool:
        return True

    @abc.abstractmethod
    def original(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any: ...


class DispatcherHook(Hook):
    def __init__(self, operator: Any, *keys: str) -> None:
        self.operator = operator
        self.keys = keys
        self.library: Any = None
        self.held: list[Any] = []

    def attach(self, kernel: Kernel) -> None:
        # torch.library.Library would refuse the application an override of its own for the same operation.
        self.library = torch._C._dispatch_library("IMPL", "aten", "")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for key in self.keys:
                self.library.impl(self.operator.name().removeprefix("aten::"), key, kernel, True)
        self.forget_routes()
        if HAS_GET_KERNEL:
            # A thread that has looked the kernel up, and waits for the interpreter, must find it alive after `detach`.
            self.held += [torch.library.get_kernel(self.operator, key) for key in self.keys]

    def detach(self) -> None:
        if self.library is not None:
            self.library.reset()
            self.library = None
            self.forget_routes()

    def can_detach(self) -> bool:
        return HAS_GET_KERNEL or threading.active_count() == 1

    def forget_routes(self) -> None:
        """torch.compile remembers which keys have a kernel. With a stale one, it would lose the gradient."""
        self.operator._dispatch_cache.clear()

    def to_back_end(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        """From BackendSelect. A tracer hands over the earlier keys too, and those would lead back here."""
        return self.operator.redispatch(keys & AFTER_SELECT, *args, **kwargs)


class BackendHook(DispatcherHook):
    def __init__(self, operator: Any, backend: str) -> None:
        super().__init__(operator, backend)
        self.kernel = torch.library.get_kernel(operator, backend)

    def original(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        return self.kernel.call_boxed(keys, *args, **kwargs)


class SelectHook(DispatcherHook):
    """Before torch 2.9 a replaced kernel cannot be called. This stands just in front of all back ends instead."""

    def __init__(self, operator: Any) -> None:
        super().__init__(operator, "BackendSelect")

    original = DispatcherHook.to_back_end


class CompositeHook(DispatcherHook):
    """For an operation that PyTorch builds from others, which carry its gradient.

    It stands at autograd, and for inference mode, in front of the back ends. A kernel for the back end itself would
    stop torch.export from decomposing the operation.
    """

    sees_gradients = True

    def __init__(self, operator: Any, backend: str) -> None:
        super().__init__(operator, "BackendSelect", f"Autograd{backend}")

    def original(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        # A subclass's __torch_function__ has had its turn. Only a tracer wants the decompositions that are in Python.
        with torch._C.DisableTorchFunction():
            if keys.highestPriorityTypeId() == DispatchKey.BackendSelect:
                return self.to_back_end(keys, *args, **kwargs)
            if torch._C._dispatch_tls_is_dispatch_key_included(DispatchKey.PythonDispatcher):
                return self.operator.decompose(*args, **kwargs)
            return self.operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


class FunctionHook(Hook):
    """For a function of one tensor in torch.nn.functional that has no operator.

    Its wrapper stays for good, since a program may hold it, and pickle finds it by name.
    """

    sees_gradients = True

    def __init__(self, name: str) -> None:
        self.function = function = getattr(torch.nn.functional, name)
        self.kernel: Kernel | None = None

        @functools.wraps(function)
        def wrapper(input: Any) -> Any:
            if torch.compiler.is_compiling() or type(input) is not torch.Tensor:
                return function(input)
            kernel = self.kernel
            if kernel is None or torch._C._is_torch_function_mode_enabled():
                return function(input)
            return kernel(torch._C._dispatch_keys(input) | torch._C._dispatch_tls_local_include_set(), input)

        skip_own_frame(wrapper)
        vars(wrapper)["__prepare_scriptable__"] = lambda: function
        setattr(torch.nn.functional, name, wrapper)

    def attach(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def detach(self) -> None:
        self.kernel = None

    def original(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args)


function_hook = functools.cache(FunctionHook)


def hook_for(name: str, backend: str) -> Hook | None:
    """None if this PyTorch has no kernel for the back end."""
    if not hasattr(torch.ops.aten, name):
        return function_hook(name) if hasattr(torch.nn.functional, name) else None
    operator = getattr(torch.ops.aten, name).default
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    if has_kernel(backend) or has_kernel("CompositeExplicitAutograd"):
        return BackendHook(operator, backend) if HAS_GET_KERNEL else SelectHook(operator)
    return CompositeHook(operator, backend) if has_kernel("CompositeImplicitAutograd") else None


class PlainKeys(dict[int, bool]):
    """Whether dispatch keys mean dense tensors of the back end, with no tracer, mode or wrapper still to come."""

    def __init__(self, backend: str) -> None:
        self.backend = getattr(DispatchKey, backend)
        self.passed = [
            getattr(DispatchKey, name)
            for name in (f"Autograd{backend}", f"Autocast{backend}", "ADInplaceOrView", "BackendSelect")
        ]

    def work_out(self, keys: KeySet) -> bool:
        for key in self.passed:
            keys = keys.remove(key)
        return bool(keys.highestPriorityTypeId() == self.backend)

    def __call__(self, keys: KeySet) -> bool:
        if not hasattr(keys, "raw_repr"):
            return self.work_out(keys)
        bits = keys.raw_repr()
        if bits not in self:
            self[bits] = self.work_out(keys)
        return self[bits]
