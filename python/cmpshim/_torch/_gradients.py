"""scaled_dot_product_attention when it needs a gradient.

Where PyTorch has a fused back end for the call, its autograd reaches our overrides of that back end. Otherwise it would
build attention from products, and keep every score. That is so on Turing for bf16 and for grouped queries. Such a call
gets an autograd function of ours.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._hooks import Hook, KeySet
from ._override import FrontOverride, Offered, Override, Overrides, needs_gradient
from ._plans import PLAIN, Declined, Operation, Plan
from ._untraced import untraced
from .ops import attention_backward
from .ops.attention import LAYOUT, MATH, Arguments, inputs_of
from .ops.attention_back_ends import NAMES


class Forward(NamedTuple):
    """What the backward pass needs of the forward one."""

    out: Tensor
    log_sums: Tensor
    #: On the CPU: whether our kernel ran, and so has filled `log_sums`. Checkpointing saves it anew with them.
    is_ours: Tensor


def plan_backward(grad: Tensor, call: Arguments, forward: Forward) -> Plan:
    if torch.is_grad_enabled():
        raise Declined("second_derivative")
    if not forward.is_ours:
        raise Declined
    inputs = inputs_of(*call)
    # Autograd sums what has been broadcast along the batch.
    gradients = tuple(grad.new_empty((*grad.shape[:-3], *x.shape[-3:])) for x in call[:3])
    return gradients, attention_backward.packed(MATH, inputs, *forward[:2], grad, gradients), grad


class Recomputation(Hook):
    """Stands for PyTorch's backward pass, which needs its own forward pass first."""

    def attach(self, kernel: Any) -> None: ...

    def detach(self) -> None: ...

    def original(self, keys: KeySet, *args: Any, **kwargs: Any) -> Any:
        grad, call, _ = args
        again = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
            qkv = [x.view_as(x) if again and x.requires_grad else x.detach().requires_grad_() for x in call[:3]]
            mask = call.attn_mask
            if mask is not None and mask.dtype is torch.bool:
                mask = qkv[0].new_full(mask.shape, -math.inf).masked_fill_(mask, 0)
            out, _ = torch.ops.aten._scaled_dot_product_attention_math(
                *qkv, mask, 0.0, call.is_causal, scale=call.scale, enable_gqa=call.enable_gqa
            )
            return torch.autograd.grad(out, qkv, grad, create_graph=again)


class Attention(torch.autograd.Function):  # type: ignore[misc]
    """It joins a forward pass that has run to the graph."""

    @staticmethod
    def forward(ctx: Any, forward: Forward, backward: Override, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*forward, *arguments[:4])
        ctx.override, ctx.options = backward, arguments[4:]
        return forward.out

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        keys = torch._C._dispatch_keys(grad) | torch._C._dispatch_tls_local_include_set()
        gradients = ctx.override(keys, grad, Arguments(*saved[3:], *ctx.options), Forward(*saved[:3]))
        return None, None, *gradients, None, *(None for _ in ctx.options)


class DifferentiableOverride(FrontOverride):
    """Checkpointing runs a call twice, and fails unless both save the same tensors. So all calls of a shape take the
    route of the first, and an override that has taken one stays."""

    def __init__(self, operation: Operation, hook: Hook, group: Overrides) -> None:
        super().__init__(operation, hook, group)
        backward = Operation(f"{operation.name}'s backward pass", operation.op, plan_backward, effort=4)
        self.backward = Override(backward, Recomputation(), group)
        self.takes: dict[tuple[Any, ...], bool] = {}

    def offer(self, keys: KeySet, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Offered:
        if type(args[0]) not in PLAIN:
            raise Declined
        if not needs_gradient(args):
            return self.run(self.operation.plan(*args, **kwargs), keys, args, kwargs)
        call = Arguments(*args, **kwargs)
        if forward_ad._current_level >= 0 or needs_gradient((call.attn_mask,)):
            raise Declined
        inputs, back_end = inputs_of(*call), call.back_end()
        if NAMES.get(back_end) in self.group.members:
            self.group.front.has_the_call = False
            return 0, None, args

        shape = call.query.get_device(), inputs.types, inputs.sizes
        if not self.takes.get(shape, True):
            raise Declined("as_before")
        with torch.no_grad():
            out, strides = inputs.new_output(call.query, back_end)
            batch, kv_heads, group, queries = inputs.sizes[:4]
            log_sums = out.new_empty((batch, kv_heads * group, queries), dtype=torch.float32)
            packed = LAYOUT.pack(*inputs.fields(back_end, out, strides, log_sums.data_ptr()))
            gain, result, _ = self.run((out, packed, call.query), keys, args, kwargs)
        if not self.takes.setdefault(shape, result is not None):
            return gain, None, args

        def join() -> Any:
            if result is None:
                with torch.no_grad():
                    out.copy_(self.hook.original(keys, *args, **kwargs))
            forward = Forward(out, log_sums, torch.tensor(result is not None, device="cpu"))
            return Attention.apply(forward, self.backward, *call)

        return gain, join, args

    def finish(self, result: Any) -> Any:
        """Saving tensors runs the application's hooks, and checkpointing stops a forward pass by raising from one."""
        return result() if callable(result) else result

    def settle(self) -> None:
        if any(self.takes.values()):
            self.balance = 0
        else:
            super().settle()
