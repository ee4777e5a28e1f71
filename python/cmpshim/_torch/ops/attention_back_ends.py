"""Plans attention's back ends, which a compiled graph calls in place of scaled_dot_product_attention."""

import functools
from collections.abc import Callable
from typing import Any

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

#: A tensor's sizes and strides.
Geometry = tuple[tuple[int, ...], tuple[int, ...]]


@functools.lru_cache(maxsize=256)
def expected_results(back_end: int, dtype: torch.dtype, *layouts: Geometry) -> tuple[Any, ...]:
    """On the meta device. A compiled graph relies on these very types and strides, which differ between releases."""
    tensors = [torch.empty_strided(*layout, dtype=dtype, device="meta") for layout in layouts]
    return tuple(
        getattr(torch.ops.aten, NAMES[back_end]).default(*tensors, *(() if back_end == FLASH else (None, False)))
    )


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
    if not CAN_USE[back_end](cuda.SDPAParams(query, key, value, bias, 0.0, causal, grouped)):
        raise Declined
    return inputs


def plan(back_end: int, qkv: tuple[Tensor, Tensor, Tensor], inputs: Inputs) -> Plan:
    query = qkv[0]
    results = [
        query.new_empty_strided(result.shape, result.stride(), dtype=result.dtype)
        if isinstance(result, Tensor)
        else result
        for result in expected_results(back_end, query.dtype, *((x.shape, x.stride()) for x in qkv))
    ]
    out, log_sums = results[:2]
    if out.stride(3) != 1 or not log_sums.is_contiguous():
        raise Declined
    if back_end == CUDNN:
        results[1] = None  # as in PyTorch, where they are not asked for
    packed = inputs.packed(back_end, out, out.stride(), log_sums.data_ptr() if back_end == FLASH else 0)
    return tuple(results), packed, query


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
    # Its causal mask ends at the last key, and ours starts at the first.
    if return_debug_mask or query.shape[3] % 8 != 0 or (is_causal and query.shape[2] != key.shape[2]):
        raise Declined
    return plan(FLASH, qkv, inputs)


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
    """These two are asked for the log-sum-exp only for the sake of a gradient."""
    if compute_log_sumexp or return_debug_mask:
        raise Declined
    qkv = query, key, value
    inputs = checked(back_end, qkv, attn_bias, dropout_p, is_causal, scale)
    whole = *query.shape[:3], key.shape[2]
    if back_end == EFFICIENT and attn_bias is not None and not (attn_bias.shape == whole and is_aligned(attn_bias)):
        raise Declined
    return plan(back_end, qkv, inputs)


PLANS: dict[int, Callable[..., Plan]] = {
    FLASH: flash,
    EFFICIENT: functools.partial(with_bias, EFFICIENT),
    CUDNN: functools.partial(with_bias, CUDNN),
}
OPERATIONS = [Operation(NAMES[number], LAYOUT.op, PLANS[number], effort=4, role=Role.BACK_END) for number in NAMES]
