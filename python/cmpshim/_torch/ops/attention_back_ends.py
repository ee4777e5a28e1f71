"""Plans attention's back ends, which a compiled graph calls in place of scaled_dot_product_attention."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.backends import cuda

from .._plans import Declined, Operation, Plan, Role
from .attention import CUDNN, EFFICIENT, FLASH, LAYOUT, Inputs, inputs_of

NAMES = {
    FLASH: "_scaled_dot_product_flash_attention",
    EFFICIENT: "_scaled_dot_product_efficient_attention",
    CUDNN: "_scaled_dot_product_cudnn_attention",
}
CAN_USE: dict[int, Callable[[Any], bool]] = {
    FLASH: cuda.can_use_flash_attention,
    EFFICIENT: cuda.can_use_efficient_attention,
    CUDNN: cuda.can_use_cudnn_attention,
}


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@functools.lru_cache(maxsize=256)
def results_on_meta(name: str, *args: Any) -> tuple[Any, ...]:
    stand_ins = (
        torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta") if isinstance(x, Geometry) else x
        for x in args
    )
    return tuple(getattr(torch.ops.aten, name).default(*stand_ins))


def new_results(name: str, first: Tensor, *others: Any) -> list[Any]:
    """What an operation would return. A compiled graph relies on these very types and strides, and releases differ."""
    args = (Geometry(x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in (first, *others))
    return [
        first.new_empty_strided(result.shape, result.stride(), dtype=result.dtype)
        if isinstance(result, Tensor)
        else result
        for result in results_on_meta(name, *args)
    ]


def is_aligned(x: Tensor) -> bool:
    steps = (stride for stride, size in zip(x.stride()[:-1], x.shape, strict=False) if size > 1)
    return x.stride(-1) == 1 and all(step * x.element_size() % 16 == 0 for step in steps)


def checked(
    back_end: int, qkv: tuple[Tensor, Tensor, Tensor], bias: Tensor | None, dropout_p: float, causal: bool, scale: Any
) -> Inputs:
    query, key, value = qkv
    if query.ndim != 4 or key.ndim != 4 or value.ndim != 4 or not query.shape[0] == key.shape[0] == value.shape[0]:
        raise Declined
    if bias is not None and (bias.dtype is not query.dtype or bias.ndim != 4):
        raise Declined
    grouped = query.shape[1] != key.shape[1]
    inputs = inputs_of(query, key, value, bias, dropout_p, causal, scale, grouped)
    # Flash's causal mask ends at the last key, and ours starts at the first.
    if back_end == FLASH and causal and query.shape[2] != key.shape[2]:
        raise Declined
    if not CAN_USE[back_end](cuda.SDPAParams(query, key, value, bias, 0.0, causal, grouped)):
        raise Declined
    return inputs


def is_seed(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype is torch.int64 and x.ndim == 0


def plan(back_end: int, qkv: tuple[Tensor, Tensor, Tensor], inputs: Inputs, wants_log_sums: bool) -> Plan:
    query = qkv[0]
    results = new_results(NAMES[back_end], *qkv, *(() if back_end == FLASH else (None, wants_log_sums)))
    out, log_sums = results[:2]
    # PyTorch's unused seeds lie on the CPU. Checkpointing compares them if PyTorch takes one of a call's two runs.
    if wants_log_sums and back_end != CUDNN and query.is_cuda and not torch.cuda.is_current_stream_capturing():
        results = [torch.empty_like(x, device="cpu") if is_seed(x) else x for x in results]
    if out.stride(3) != 1 or not log_sums.is_contiguous():
        raise Declined
    ours = log_sums.new_empty(query.shape[:3]) if wants_log_sums and back_end != FLASH else None
    if back_end == CUDNN and not wants_log_sums:
        results[1] = None  # as in PyTorch
    address = (log_sums if ours is None else ours).data_ptr() if wants_log_sums else 0
    return (tuple(results), ours), LAYOUT.pack(*inputs.fields(back_end, out, out.stride(), address)), query


def finish(planned: tuple[tuple[Any, ...], Tensor | None]) -> tuple[Any, ...]:
    """PyTorch's own backward pass needs a log-sum-exp that is 0 for a masked row, and padded with Inf."""
    results, ours = planned
    if ours is not None:
        theirs, queries = results[1].flatten(2), ours.shape[2]
        theirs[..., queries:] = math.inf
        theirs[..., :queries] = ours.nan_to_num_(math.nan, math.inf, 0)
    return results


def flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Plan:
    """It always gives each row's log-sum-exp, which a backward pass or a ring of GPUs goes on with."""
    qkv = query, key, value
    inputs = checked(FLASH, qkv, None, dropout_p, is_causal, scale)
    if return_debug_mask or query.shape[3] % 8 != 0:
        raise Declined
    return plan(FLASH, qkv, inputs, True)


def with_bias(
    back_end: int,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Plan:
    if return_debug_mask:
        raise Declined
    qkv = query, key, value
    inputs = checked(back_end, qkv, attn_bias, dropout_p, is_causal, scale)
    whole = *query.shape[:3], key.shape[2]
    if back_end == EFFICIENT and attn_bias is not None and not (attn_bias.shape == whole and is_aligned(attn_bias)):
        raise Declined
    return plan(back_end, qkv, inputs, compute_log_sumexp)


PLANS: dict[int, Callable[..., Plan]] = {
    FLASH: flash,
    EFFICIENT: functools.partial(with_bias, EFFICIENT),
    CUDNN: functools.partial(with_bias, CUDNN),
}
OPERATIONS = [
    Operation(NAMES[number], LAYOUT.op, PLANS[number], effort=4, finish=finish, role=Role.BACK_END) for number in NAMES
]
