"""Plans the norms."""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional

from ..._problem import Problem
from .._plans import TYPES, Declined, Layout, Operation, Plan, type_of, vector_address
from .._samples import normal

LAYOUT = Layout("norm")
LAYER, RMS, GROUP, BATCH = (LAYOUT.numbers[kind] for kind in ("layer", "rms", "group", "batch"))

#: Whether group norm may give a channels-last result on a GPU. Ours is always channels first.
KEEPS_CHANNELS_LAST = torch.torch_version.TorchVersion(torch.__version__) >= (2, 12)


def over_rows(
    kind: int,
    x: Tensor,
    length: int,
    inner: int,
    shape: tuple[int, ...],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Plan:
    number, dtype = type_of(x), x.dtype
    affine = vector_address(weight, x, dtype, shape), vector_address(bias, x, dtype, shape)
    x = x.contiguous()
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    sizes = x.numel() // length, length, math.prod(shape), inner
    return y, LAYOUT.pack(kind, number, number, 0, *sizes, eps, x.data_ptr(), y.data_ptr(), *affine, 0, 0), x


def last_axes(x: Tensor, normalized_shape: list[int]) -> tuple[int, ...]:
    shape = tuple(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise Declined
    return shape


def layer_norm(
    x: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Plan:
    shape = last_axes(x, normalized_shape)
    return over_rows(LAYER, x, math.prod(shape), 1, shape, weight, bias, eps)


@functools.cache
def default_rms_epsilon(dtype: torch.dtype) -> float:
    """Releases differ in whether it is the type's own or fp32's. An input of the root of the first shows which."""
    own = torch.finfo(dtype).eps
    x = torch.full((1,), math.sqrt(own), dtype=dtype, device="cpu")
    y = torch.ops.aten.rms_norm.default._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, x, [1])
    return own if y.item() < 0.9 else torch.finfo(torch.float32).eps


def rms_norm(x: Tensor, normalized_shape: list[int], weight: Tensor | None = None, eps: float | None = None) -> Plan:
    shape = last_axes(x, normalized_shape)
    type_of(x)
    eps = default_rms_epsilon(x.dtype) if eps is None else eps
    return over_rows(RMS, x, math.prod(shape), 1, shape, weight, None, eps)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    _cudnn: bool = True,
) -> Plan:
    shape = x.shape
    if len(shape) < 2 or groups < 1 or shape[1] % groups != 0:
        raise Declined
    if KEEPS_CHANNELS_LAST and len(shape) in (4, 5) and x.stride(1) == 1 and not x.is_contiguous():
        raise Declined
    inner = math.prod(shape[2:])
    return over_rows(GROUP, x, shape[1] // groups * inner, inner, (shape[1],), weight, bias, eps)


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    _momentum: float,
    eps: float,
    _cudnn: bool,
) -> Plan:
    number, shape = type_of(x), x.shape
    if training or mean is None or variance is None or len(shape) < 2:
        raise Declined
    dtype = mean.dtype
    if dtype is not x.dtype and dtype is not torch.float32:
        raise Declined
    vectors = [vector_address(vector, x, dtype, (shape[1],)) for vector in (weight, bias, mean, variance)]
    if x.is_contiguous():
        inner = math.prod(shape[2:])
    elif len(shape) in (4, 5) and x.movedim(1, -1).is_contiguous():
        inner = 1
    else:
        raise Declined
    y = torch.empty_like(x)
    types, length = (number, TYPES[dtype], TYPES[dtype]), shape[1] * inner
    sizes = x.numel() // length, length, shape[1], inner
    return y, LAYOUT.pack(BATCH, *types, *sizes, eps, x.data_ptr(), y.data_ptr(), *vectors), x


OPERATIONS = [
    Operation("layer_norm", LAYOUT.op, layer_norm, effort=1.5),
    Operation("rms_norm", LAYOUT.op, rms_norm, effort=1.5),
    Operation("group_norm", LAYOUT.op, group_norm, effort=1.5),
    Operation("batch_norm", LAYOUT.op, batch_norm, effort=2),
]


def sample(p: Problem) -> None:
    length, inner = p["length"], p["inner"]
    x, weight = normal(p, p["rows"], length // inner, inner), normal(p, length // inner).abs() + 0.5
    if p["kind"] == "layer":
        functional.layer_norm(x.flatten(1), (length,), weight, weight)
    elif p["kind"] == "rms":
        functional.rms_norm(x.flatten(1), (length,), weight, 1e-6)
    elif p["kind"] == "group":
        functional.group_norm(x, 1, weight, weight)
    else:
        functional.batch_norm(x, weight, weight, weight, weight)
