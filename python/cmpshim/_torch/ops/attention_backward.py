"""Plans attention's backward pass, as autograd and compiled graphs call it for each back end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._problem import Problem
from .._plans import Declined, Layout, Operation, Plan, check_beside
from . import attention
from .attention import CUDNN, EFFICIENT, FLASH, Inputs
from .attention_back_ends import NAMES, checked, new_results

LAYOUT = Layout("attention_backward")


def four_strides(x: Tensor) -> tuple[int, ...]:
    return *(0,) * (4 - x.ndim), *x.stride()


def packed(
    back_end: int, inputs: Inputs, out: Tensor, log_sums: Tensor, grad: Tensor, gradients: Sequence[Tensor]
) -> bytes:
    """`log_sums` has three axes, and may be padded."""
    batch, kv_heads, group, queries, _, _, value_dim = inputs.sizes
    shape = batch, kv_heads * group, queries, value_dim
    for x in (out, grad):
        check_beside(x, gradients[0], gradients[0].dtype)
        if (*(1,) * (4 - x.ndim), *x.shape) != shape:
            raise Declined
    check_beside(log_sums, out, torch.float32)
    if log_sums.ndim != 3 or log_sums.shape[:2] != shape[:2] or log_sums.shape[2] < queries:
        raise Declined
    if any(x.stride(-1) != 1 and x.shape[-1] > 1 for x in gradients):
        raise Declined
    tensors = (number for x in (grad, *gradients) for number in (x.data_ptr(), *four_strides(x)))
    forward = inputs.fields(back_end, out, four_strides(out), log_sums.data_ptr())
    return LAYOUT.pack(*forward, *log_sums.stride(), *tensors)


def plan(back_end: int, args: tuple[Any, ...], inputs: Inputs, out: Tensor, log_sums: Tensor) -> Plan:
    results = new_results(f"{NAMES[back_end]}_backward", *args)
    return tuple(results), packed(back_end, inputs, out, log_sums, args[0], results[:3]), args[0]


def flash(*args: Any, scale: float | None = None) -> Plan:
    _, query, key, value, out, log_sums, ragged, _, _, _, dropout_p, is_causal, _, _ = args
    inputs = checked(FLASH, (query, key, value), None, dropout_p, is_causal, scale)
    if ragged is not None:
        raise Declined
    return plan(FLASH, args, inputs, out, log_sums)


def efficient(*args: Any, scale: float | None = None) -> Plan:
    _, query, key, value, bias, out, log_sums, _, _, dropout_p, wanted, *is_causal = args
    inputs = checked(EFFICIENT, (query, key, value), bias, dropout_p, any(is_causal), scale)
    if bias is not None and wanted[3]:
        raise Declined
    return plan(EFFICIENT, (*args[:10], tuple(wanted)), inputs, out, log_sums)


def cudnn(*args: Any, scale: float | None = None) -> Plan:
    _, query, key, value, out, log_sums, _, _, bias, ragged, _, _, _, dropout_p, is_causal = args
    inputs = checked(CUDNN, (query, key, value), bias, dropout_p, is_causal, scale)
    if ragged is not None:
        raise Declined
    return plan(CUDNN, args, inputs, out, log_sums.squeeze(3) if log_sums.ndim == 4 else log_sums)


PLANS = {FLASH: flash, EFFICIENT: efficient, CUDNN: cudnn}
OPERATIONS = [Operation(f"{NAMES[number]}_backward", LAYOUT.op, PLANS[number], effort=5) for number in NAMES]


def sample(p: Problem) -> None:
    with torch.inference_mode(False), torch.enable_grad():
        inputs, out = attention.attend_to_sample(p, gradients=True)
        torch.autograd.grad(out, inputs, torch.randn_like(out))
