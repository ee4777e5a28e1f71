"""Activations and interpolation."""

import functools
import math

import pytest

from .checks import (
    DEVICE,
    ON_GPU,
    TYPES,
    F,
    check,
    check_as_stock,
    left_to_pytorch,
    normal,
    on_our_kernels,
    stock,
    torch,
    unaligned,
)

IN_PLACE = [
    ("silu", {}),
    ("gelu", {}),
    ("gelu", {"approximate": "tanh"}),
    ("sigmoid", {}),
    ("tanh", {}),
    ("mish", {}),
    ("elu", {}),
    ("elu", {"alpha": 1.67, "scale": 1.05, "input_scale": 0.5}),
]
ACTIVATIONS = [
    *IN_PLACE,
    ("softplus", {}),
    ("softplus", {"beta": 2.5, "threshold": 4}),
    ("softsign", {}),
    ("softshrink", {}),
    ("softshrink", {"lambd": 0.3}),
]


def activation(name, options):
    return lambda x: (F.softsign if name == "softsign" else getattr(torch.ops.aten, name))(x, **options)


def ulps_between(a, b):
    """Huge where just one is NaN or Inf."""
    ordered = [torch.where(bits < 0, -(bits & 0x7FFF), bits) for bits in (x.view(torch.int16).int() for x in (a, b))]
    apart = (ordered[0] - ordered[1]).abs().masked_fill((a.isnan() != b.isnan()) | (a.isinf() != b.isinf()), 1 << 20)
    return apart.masked_fill(a.isnan() & b.isnan(), 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "options"), ACTIVATIONS)
def test_every_16_bit_value_is_within_one_ulp_of_pytorchs_or_of_float64s(name, options, dtype):
    x = torch.arange(-32768, 32768, device=DEVICE).short().view(getattr(torch, dtype))
    function = activation(name, options)
    with on_our_kernels("pointwise"):
        ours = function(x)
    with stock():
        theirs = function(x)
        exact = function(x.double())
    if name == "gelu":  # as PyTorch writes them, both cancel in the tail even in fp64
        z = x.double()
        exact = (
            z * torch.sigmoid(1.5957691216057308 * (z + 0.044715 * z**3))
            if options
            else z * (0.5 * torch.erfc(-z * 0.5**0.5))
        )
    apart = torch.minimum(ulps_between(ours, theirs), ulps_between(ours, exact.to(x.dtype)))
    assert apart.max() <= 1, (x[apart > 1][:5], ours[apart > 1][:5], theirs[apart > 1][:5])


@pytest.mark.parametrize(("name", "options"), ACTIVATIONS)
def test_fp32_is_accurate_for_each_element(name, options):
    x = torch.cat([normal((20000,), "float32", 1.5).clamp(-4, 4), normal((2000,), "float32", 1e-3)])
    function = activation(name, options)
    with on_our_kernels("pointwise"):
        ours = function(x)
    torch.testing.assert_close(ours.double(), function(x.double()), rtol=3e-6, atol=2e-8 if options.get("lambd") else 0)


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("name", "options"), IN_PLACE)
def test_in_place(name, options, dtype):
    whole = normal((9, 160), dtype)
    for part in (lambda x: x, lambda x: x[:, 80:], lambda x: x[:, 3:10], lambda x: x.T):
        expected, changed = whole.clone(), whole.clone()
        part(expected).copy_(activation(name, options)(part(whole)))
        with on_our_kernels("pointwise"):
            result = activation(f"{name}_", options)(part(changed))
        assert result.data_ptr() == part(changed).data_ptr()
        assert torch.equal(changed, expected)


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
def test_layouts(dtype):
    x = normal((3, 8, 10, 48), dtype)
    last = x.contiguous(memory_format=torch.channels_last)
    for view in [
        x,
        last,
        unaligned(x),
        x.flatten()[:1003],
        x[..., 24:],
        x[..., 1:],
        last[:, 2:6],
        x[..., ::2],
        x.permute(3, 0, 2, 1),
    ]:
        check("pointwise", F.gelu, view, name="activation")
    with on_our_kernels("pointwise"):
        assert F.silu(x[0, 0, 0, 0]) == F.silu(x)[0, 0, 0, 0]


@pytest.mark.every_release
def test_modules_reach_our_kernels():
    nn, x = torch.nn, normal((50, 50), "float32")
    for module in [
        nn.SiLU(),
        nn.GELU(),
        nn.Sigmoid(),
        nn.Tanh(),
        nn.Mish(),
        nn.Softplus(),
        nn.ELU(),
        nn.SELU(),
        nn.CELU(2),
        nn.Softsign(),
        nn.Softshrink(),
    ]:
        check("pointwise", module, x)


MODES = [
    ("nearest", 1),
    ("nearest", 2),
    ("nearest", 3),
    ("nearest-exact", 1),
    ("nearest-exact", 2),
    ("nearest-exact", 3),
    ("linear", 1),
    ("bilinear", 2),
    ("trilinear", 3),
    ("bicubic", 2),
]


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("mode", "axes"), MODES)
def test_interpolation(mode, axes, dtype):
    x = normal((2, 11, 5, 6, 13)[:2] + (5, 6, 13)[-axes:], dtype)
    requests = [{"scale_factor": 2}, {"scale_factor": 1.5}, {"scale_factor": 0.5}, {"size": (8, 3, 32)[-axes:]}]
    if "nearest" not in mode:
        requests += [{"size": (7, 1, 20)[-axes:], "align_corners": True}, {"scale_factor": 1.3}]
    for options in requests:
        for view in (x, x.movedim(1, -1).contiguous().movedim(-1, 1), x[:, 1:, ..., 2:]):
            function = functools.partial(F.interpolate, mode=mode, **options)
            check("pointwise", function, view, name="resample", bound=1e-300 if "nearest" in mode else None)


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_input_is_the_one_that_pytorch_picks(mode):
    x = normal((1, 2, 123, 1000), "float32")
    for options in [{"scale_factor": scale} for scale in (0.3, 1.1, 1.7, 3)] + [
        {"size": (41 * n, 333 * n)} for n in (1, 2, 7)
    ]:
        with on_our_kernels("pointwise"):
            check_as_stock(functools.partial(F.interpolate, x, mode=mode, **options))


@pytest.mark.every_release
def test_what_we_do_not_handle_is_pytorchs():
    x = normal((2, 3, 10, 10), "float32")
    with left_to_pytorch("pointwise"):
        for other in (
            x[:, ::2, :5, :8],
            x[:1].expand(3, -1, -1, -1),
            x.flatten().unfold(0, 16, 4),
            x.double(),
            x.long(),
            x[:0],
            x.cfloat(),
        ):
            check_as_stock(torch.tanh, other)
        check_as_stock(lambda: torch.sigmoid(x, out=torch.empty_like(x)))
        check_as_stock(lambda: x[:1].clone().expand(2, -1, -1, -1).sigmoid_())
        check_as_stock(lambda x: x.clone()[:, ::2, :5, :8].sigmoid_(), x)
        check_as_stock(lambda: F.gelu(x, approximate="cubic"))
        check_as_stock(F.softshrink, x, -1.0)
        check_as_stock(lambda: F.interpolate(x, scale_factor=1.05))
        check_as_stock(lambda: F.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True))
        check_as_stock(lambda: F.interpolate(x, size=0))


@pytest.mark.parametrize(
    ("mode", "size", "expected"),
    [
        ("bicubic", 3, [math.nan] * 3),
        ("bilinear", 2, [1, 4]),
        ("bilinear", 7, [1, 1.5, *[math.nan] * 4, 4]),
        ("bicubic", 4, [1, 2, math.nan, 4]),
    ],
)
def test_a_nan_spreads_by_a_weight_of_zero_unless_the_image_is_copied(mode, size, expected):
    x = torch.tensor([[[[1, 2, math.nan, 4]]]], device=DEVICE)
    with on_our_kernels("pointwise"):
        ours = F.interpolate(x, (1, size), mode=mode, align_corners=True)
    with stock():
        theirs = F.interpolate(x, (1, size), mode=mode, align_corners=True)
    assert ours.flatten().tolist() == pytest.approx(expected, nan_ok=True)
    assert not ON_GPU or torch.equal(ours.isnan(), theirs.isnan())
