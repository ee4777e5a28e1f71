"""One overridden operation: the path of a call, and the account that decides whether the override stays."""

import dataclasses
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import get_ident, local
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._core import ABI, CANNOT_GAIN, RAN, Allocate, Core, Trial, warn
from ._hooks import Hook, KeySet, PlainKeys
from ._plans import PLAIN, Declined, Operation, Plan

#: An override goes once it has cost this many seconds more than it saved. Old savings count up to the second figure.
MOST_DEBT = 0.05
MOST_CREDIT = 1.0

#: How much a call counts that is for another device, or a tracer's: CPU work must not cost the GPU its kernels.
FOREIGN_SHARE = 0.01

#: PyTorch's dispatcher must not change under a running call, so an override goes only after one thread has had all the
#: calls for so many seconds.
QUIET = 1.0

#: The seconds gained, the result if our kernel ran, and the arguments for PyTorch if not.
Offered = tuple[float, Any, tuple[Any, ...]]


@dataclasses.dataclass
class Backend:
    """The devices whose tensors we take."""

    key: str
    core: Core
    device_count: Callable[[], int]
    current_device: Callable[[], int]
    device: Callable[[int], AbstractContextManager[Any]]
    stream: Callable[[int], int]

    def run(self, device: int, packed: bytes, host_seconds: float, context: "Context") -> Any:
        if device == self.current_device():  # making it current would cost microseconds
            return self.core.run(packed, self.stream(device), host_seconds, context)
        with self.device(device):
            return self.core.run(packed, self.stream(device), host_seconds, context)


class Context:
    """What the core's callbacks need of one call."""

    __slots__ = ("args", "hook", "interruption", "keys", "kwargs", "scratch")

    def __init__(self, hook: Hook, keys: KeySet, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.hook, self.keys, self.args, self.kwargs = hook, keys, args, kwargs
        self.scratch: Tensor | None = None
        self.interruption: BaseException | None = None

    def note(self, error: BaseException) -> None:
        """Nothing can be raised through the core. PyTorch will raise its own errors again, but not a Ctrl-C."""
        if not isinstance(error, Exception):
            self.interruption = error


def run_trial(context: Context, result: Any) -> None:
    try:
        context.hook.original(context.keys, *context.args, **context.kwargs)
        result[0] = 0
    except BaseException as error:
        context.note(error)
        result[0] = -1 if isinstance(error, torch.OutOfMemoryError) else 1


def allocate_scratch(context: Context, size: int, result: Any) -> None:
    try:
        context.scratch = None
        scratch: Tensor = context.args[0].new_empty(size, dtype=torch.uint8)
        context.scratch = scratch
        result[0] = scratch.data_ptr()
    except BaseException as error:
        context.note(error)
        result[0] = 0


trial, allocate = Trial(run_trial), Allocate(allocate_scratch)


def needs_gradient(args: tuple[Any, ...]) -> bool:
    if forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and any(isinstance(arg, Tensor) and arg.requires_grad for arg in args)


class FrontState(local):
    has_the_call = False


class Overrides:
    """What the overrides of one back end share."""

    def __init__(self, backend: Backend, host_seconds: float) -> None:
        self.backend = backend
        self.host_seconds = host_seconds
        self.is_plain = PlainKeys(backend.key)
        self.members: dict[str, Override] = {}
        self.thread = 0
        self.thread_since = -math.inf
        self.hopeless: dict[int, set[int]] = {}
        self.front = FrontState()

    def note_thread(self) -> None:
        if self.thread != 0:
            self.thread_since = time.monotonic()
        self.thread = get_ident()

    def note_hopeless(self, op: int, device: int) -> None:
        self.hopeless.setdefault(op, set()).add(device)
        if len(self.hopeless[op]) >= self.backend.device_count():
            for member in self.members.values():
                if member.operation.op == op:
                    member.retire("it cannot win on this card")


class Override:
    def __init__(self, operation: Operation, hook: Hook, group: Overrides) -> None:
        self.operation = operation
        self.hook = hook
        self.group = group
        self.trial_hook = hook if operation.tried_as is None else group.members[operation.tried_as].hook
        self.cost = operation.effort * group.host_seconds
        self.balance = 0.0
        self.active = True

    def __call__(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        group = self.group
        if group.thread != get_ident():
            group.note_thread()
        if not self.active:
            self.detach_if_quiet()
            return self.hook.original(keys, *args, **kwargs)

        gain, result = -FOREIGN_SHARE * self.cost, None
        try:
            if group.is_plain(keys):
                gain = -self.cost
                gain, result, args = self.offer(keys, args, kwargs)
        except (Declined, torch.OutOfMemoryError) as error:
            reason = error.reason if isinstance(error, Declined) else "unknown_call"
            group.backend.core.decline(self.operation.op, ABI["reasons"].index(reason))
        except Exception as error:
            warn(f"PyTorch keeps its own {self.operation.name}: {type(error).__name__}: {error}")
            self.retire("it failed")
        self.balance = min(self.balance + gain, MOST_CREDIT)
        if self.balance < -MOST_DEBT:
            self.settle()
        if result is not None:
            result = self.finish(result)
        return self.hook.original(keys, *args, **kwargs) if result is None else result

    def finish(self, result: Any) -> Any:
        """What this raises reaches the application."""
        return result if self.operation.finish is None else self.operation.finish(result)

    def offer(self, keys: KeySet, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Offered:
        if type(args[0]) not in PLAIN or (self.hook.sees_gradients and needs_gradient(args)):
            raise Declined
        return self.run(self.operation.plan(*args, **kwargs), keys, args, kwargs)

    def run(self, plan: Plan, keys: KeySet, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Offered:
        result, packed, x = plan
        if x is not args[0]:
            args = (x, *args[1:])
        device, context = x.get_device(), Context(self.trial_hook, keys, args, kwargs)
        outcome = self.group.backend.run(device, packed, self.cost, context)
        if context.interruption is not None:
            raise context.interruption
        if outcome.status == RAN:
            return outcome.gain, result, args
        if outcome.status == CANNOT_GAIN:
            self.group.note_hopeless(self.operation.op, device)
        return -self.cost, None, args

    def settle(self) -> None:
        self.balance = MOST_CREDIT
        if self.group.backend.core.demands()[self.operation.op] != "always":
            self.retire("its calls do not repay it")

    def retire(self, reason: str) -> None:
        if self.active:
            self.active = False
            self.group.backend.core.log(f"the override of {self.operation.name} is removed, as {reason}", warning=False)
            self.detach_if_quiet()

    def detach_if_quiet(self) -> None:
        if time.monotonic() - self.group.thread_since > QUIET and self.hook.can_detach():
            self.hook.detach()


class FrontOverride(Override):
    """PyTorch's kernel for it calls a back end, whose override passes on what this one has already looked at."""

    def __call__(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        front = self.group.front
        before = front.has_the_call
        front.has_the_call = before or (self.active and self.group.is_plain(keys))
        try:
            return super().__call__(keys, *args, **kwargs)
        finally:
            front.has_the_call = before


class BackEndOverride(Override):
    def __call__(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        if self.active and self.group.front.has_the_call:
            return self.hook.original(keys, *args, **kwargs)
        return super().__call__(keys, *args, **kwargs)
