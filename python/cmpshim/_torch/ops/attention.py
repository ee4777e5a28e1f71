"""Plans scaled_dot_product_attention."""

import contextlib
import math
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..._problem import Problem
from .._plans import TYPES, Declined, Layout, Operation, Plan, Role, check_beside, type_of
from .._samples import normal

LAYOUT = Layout("attention")
NO_MASK, CAUSAL, BOOLEAN, ADDITIVE = (LAYOUT.numbers[kind] for kind in ("none", "causal", "boolean", "additive"))
MATH, FLASH, EFFICIENT, CUDNN = range(4)


def broadcast_strides(tensor: Tensor, wanted: tuple[int, int, int, int]) -> tuple[int, ...]:
    shape = tensor.shape
    if shape == wanted:
        return tensor.stride()
    try:
        return tensor.expand(wanted).stride()
    except RuntimeError:
        raise Declined from None


class Inputs(NamedTuple):
    """A checked call that has no output yet."""

    types: tuple[int, int, int]
    #: batch, heads of K and V, heads for each of those, queries, keys, and the sizes of a key and of a value
    sizes: tuple[int, int, int, int, int, int, int]
    scale: float
    tensors: tuple[int, ...]

    def fields(self, back_end: int, out: Tensor, strides: tuple[int, ...], log_sums: int = 0) -> tuple[float, ...]:
        return *self.types, *self.sizes, back_end, self.scale, *self.tensors, out.data_ptr(), *strides, log_sums

    def new_output(self, query: Tensor, back_end: int) -> tuple[Tensor, tuple[int, ...]]:
        """And its four strides. Programs view it in ways that depend on its layout, which follows from the back end."""
        batch, kv_heads, group, queries, _, _, value_dim = self.sizes
        heads, absent = kv_heads * group, 4 - query.ndim
        if back_end == EFFICIENT or (back_end != MATH and query.stride(1) < query.stride(2)):
            o = (queries * heads * value_dim, value_dim, heads * value_dim, 1)
        else:
            o = (heads * queries * value_dim, queries * value_dim, value_dim, 1)
        return query.new_empty_strided((batch, heads, queries, value_dim)[absent:], o[absent:]), o


def inputs_of(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Inputs:
    dtype, number, rank = query.dtype, type_of(query), query.ndim
    check_beside(key, query, dtype)
    check_beside(value, query, dtype)
    if dropout_p != 0:
        raise Declined("dropout")
    if not 2 + enable_gqa <= rank <= 4 or key.ndim != rank or value.ndim != rank:
        raise Declined
    missing = (1,) * (4 - rank)
    batch, heads, queries, dim = missing + query.shape
    _, kv_heads, keys, key_dim = missing + key.shape
    _, value_heads, values, value_dim = missing + value.shape
    if (key_dim, value_heads, values) != (dim, kv_heads, keys) or kv_heads * keys * value_dim == 0:
        raise Declined
    if heads % kv_heads != 0 or not (enable_gqa or kv_heads in (1, heads)):
        raise Declined
    scale = 1 / math.sqrt(dim) if scale is None else scale
    if not abs(scale) < 1e30:
        raise Declined

    mask_kind, mask_type = CAUSAL if is_causal else NO_MASK, 0
    mask: tuple[int, ...] = (0, 0, 0, 0, 0)
    if attn_mask is not None:
        check_beside(attn_mask, query, attn_mask.dtype)
        if is_causal or not 2 <= attn_mask.ndim <= rank or attn_mask.dtype not in (torch.bool, dtype, torch.float32):
            raise Declined
        mask_kind, mask_type = BOOLEAN if attn_mask.dtype is torch.bool else ADDITIVE, TYPES.get(attn_mask.dtype, 0)
        mask = (attn_mask.data_ptr(), *broadcast_strides(attn_mask, (batch, heads, queries, keys)))
    q = broadcast_strides(query, (batch, heads, queries, dim))
    k = broadcast_strides(key, (batch, kv_heads, keys, dim))
    v = broadcast_strides(value, (batch, kv_heads, keys, value_dim))
    sizes = batch, kv_heads, heads // kv_heads, queries, keys, dim, value_dim
    tensors = query.data_ptr(), *q, key.data_ptr(), *k, value.data_ptr(), *v, *mask
    return Inputs((number, mask_kind, mask_type), sizes, scale, tensors)


class Arguments(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    def back_end(self) -> int:
        """The one that PyTorch would choose."""
        if self.query.ndim != 4:
            return MATH
        try:
            choice: int = torch._fused_sdp_choice(*self[:6], scale=self.scale, enable_gqa=self.enable_gqa)
        except RuntimeError:
            raise Declined from None
        return choice


def attention(*args: Any, **kwargs: Any) -> Plan:
    call = Arguments(*args, **kwargs)
    inputs = inputs_of(*call)
    # With one query the layouts agree, and asking would only slow decoding down.
    back_end = call.back_end() if call.query.shape[-2] > 1 else MATH
    out, strides = inputs.new_output(call.query, back_end)
    return out, LAYOUT.pack(*inputs.fields(back_end, out, strides)), call.query


OPERATIONS = [Operation("scaled_dot_product_attention", LAYOUT.op, attention, effort=2.5, role=Role.FRONT)]


def attend_to_sample(p: Problem, *, gradients: bool) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
    shapes = (
        (p["q"], p["heads"], p["dim"]),
        (p["kv"], p["kv_heads"], p["dim"]),
        (p["kv"], p["kv_heads"], p["value_dim"]),
    )
    q, k, v = (normal(p, p["batch"], *shape).transpose(1, 2).requires_grad_(gradients) for shape in shapes)
    mask = normal(p, p["q"], p["kv"]) if p["mask"] in ("boolean", "additive") else None
    mask = mask > -1 if mask is not None and p["mask"] == "boolean" else mask
    options = {"is_causal": p["mask"] == "causal", "enable_gqa": p["kv_heads"] != p["heads"]}
    # That of the problem's `plan`, if it has one and this card can run the call on it. Else PyTorch's default.
    back_end: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    with contextlib.suppress(KeyError, RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with sdpa_kernel(wanted := SDPBackend(int(p["plan"]))):
            torch._fused_sdp_choice(q, k, v, mask, **options)
        back_end = sdpa_kernel(wanted)
    with back_end:
        return (q, k, v), functional.scaled_dot_product_attention(q, k, v, mask, **options)


def sample(p: Problem) -> None:
    attend_to_sample(p, gradients=False)
