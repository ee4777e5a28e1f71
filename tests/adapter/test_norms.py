"""The norms and softmax."""

import math

import pytest

from .checks import (
    DEVICE,
    ON_GPU,
    TYPES,
    F,
    check,
    check_as_stock,
    error_of,
    left_to_pytorch,
    normal,
    on_our_kernels,
    stock,
    torch,
    unaligned,
)

LENGTHS = [("rows", n) for n in (2, 50, 77, 255, 320, 331, 1024, 1283, 4096, 8191, 32768)] + [
    ("segments", n) for n in (8200, 40001)
]


def rows_of(length, dtype, deviation=1, mean=0):
    return normal((max(3, (2_000_000 if ON_GPU else 3000) // length), length), dtype, deviation, mean)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("family", "length"), LENGTHS)
def test_layer_and_rms_norm(family, length, dtype):
    x, weight, bias = rows_of(length, dtype, 3, 1), normal((length,), dtype), normal((length,), dtype)
    check("norm", F.layer_norm, x, (length,), weight, bias, 1e-3, name=family)
    check("norm", F.rms_norm, x, (length,), weight, 1e-6, name=family)


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
def test_optional_weights_several_axes_and_odd_layouts(dtype):
    x, weight = normal((5, 6, 8, 16), dtype), normal((8, 16), dtype)
    check("norm", F.layer_norm, x, (8, 16))
    check("norm", F.layer_norm, x, (8, 16), weight)
    check("norm", F.layer_norm, x, (8, 16), None, unaligned(weight))
    check("norm", F.layer_norm, unaligned(x), (6, 8, 16))
    check("norm", F.layer_norm, x.transpose(0, 3), (5,))
    check("norm", F.rms_norm, x[..., :8], (8,), None, 1e-5)


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
def test_rms_norms_default_epsilon_is_this_releases(dtype):
    x = normal((16, 64), dtype, 1e-2)
    with on_our_kernels("norm"):
        ours = F.rms_norm(x, (64,))
    with stock():
        assert error_of(ours, F.rms_norm(x, (64,)).double()) < 2e-2


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("family", "shape", "groups"),
    [
        ("rows", (2, 64, 8, 8), 32),
        ("rows", (3, 30, 7, 5), 6),
        ("rows", (40, 48), 3),
        ("rows", (2, 6, 100), 6),
        ("segments", (2, 6, 64, 72), 2),
        ("segments", (1, 6, 5, 33, 31), 3),
    ],
)
def test_group_norm(family, shape, groups, dtype):
    x, weight, bias = normal(shape, dtype, 2, 1), normal(shape[1:2], dtype), normal(shape[1:2], dtype)
    check("norm", F.group_norm, x, groups, weight, bias, name=family)
    last = x.movedim(1, -1).contiguous().movedim(-1, 1)
    if torch.__version__ >= (2, 12) and len(shape) > 3:
        check_as_stock(F.group_norm, last, groups)
    else:
        check("norm", F.group_norm, last, groups, name=family, same_layout=ON_GPU)


@pytest.mark.parametrize(("family", "side"), [("rows", 32), ("segments", 160)])
def test_a_mean_of_1000_costs_at_most_twice_pytorchs_error(family, side):
    x = normal((4, 4, side, side), "float32", 1, 1000)
    for function, argument in [(F.layer_norm, (side, side)), (F.group_norm, 2)]:
        error = check("norm", function, x, argument, name=family)
        with stock():
            assert error <= 2 * error_of(function(x, argument), function(x.double(), argument))


@pytest.mark.parametrize(("family", "length"), [("rows", 96), ("segments", 9000)])
def test_constant_rows_and_those_that_are_not_finite(family, length):
    x = normal((4, length), "float32")
    x[0], x[1, 5], x[2, -1] = 0.1, math.inf, math.nan
    check("norm", F.layer_norm, x, (length,), name=family)
    x[0] = -math.inf
    x[3, : length - 50] = -math.inf
    check("softmax", F.softmax, x, -1, name=family)


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(3, 16, 12, 12), (2, 5, 7, 9), (300, 24), (2, 1032, 3), (1, 8, 3, 4, 8)])
def test_batch_norm_for_inference(shape, dtype):
    x = normal(shape, dtype)
    for kind in {dtype, "float32"}:
        mean, root, weight, bias = (normal(shape[1:2], kind) for _ in range(4))
        check("norm", F.batch_norm, x, mean, root * root + 0.1, weight, bias)
        last = x.movedim(1, -1).contiguous().movedim(-1, 1)
        if len(shape) == 3:
            check_as_stock(F.batch_norm, last, mean, root * root + 0.1)
        else:
            check("norm", F.batch_norm, last, mean, root * root + 0.1)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("family", "length"), [*LENGTHS, ("staged", 3), ("staged", 77), ("staged", 1023)])
def test_softmax(family, length, dtype):
    check("softmax", F.softmax, rows_of(length, dtype, 4, 100), -1, name=family)


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
def test_softmax_along_any_axis(dtype):
    x = normal((6, 21, 37), dtype, 3)
    for dim in (0, 1):
        check("softmax", F.softmax, x, dim, name="columns")
    check("softmax", F.softmax, x.transpose(1, 2), 2, name="staged")


@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_from_fp16_to_fp32(dim):
    x = normal((40, 64), "float16", 3)
    with on_our_kernels("softmax"):
        result = torch._softmax(x, dim, True)
    assert result.dtype is torch.float32
    assert error_of(result, x.double().softmax(dim)) < 1e-5


@pytest.mark.only_on("gpu")
def test_more_than_2_to_the_31_elements():
    x = normal((1 << 10, 4096), "float16").repeat(513, 1)
    mean, variance = normal((4096,), "float16"), torch.ones(4096, dtype=torch.float16, device=DEVICE)
    for op, function in [
        ("norm", lambda x: F.layer_norm(x, (4096,))),
        ("norm", lambda x: F.group_norm(x.view(-1, 1024, 4096), 2).view(-1, 4096)),
        ("norm", lambda x: F.batch_norm(x, mean, variance)),
        ("softmax", lambda x: x.softmax(-1)),
        ("pointwise", F.silu),
        (
            "pointwise",
            lambda x: F.interpolate(x.view(-1, 8, 128, 4096), scale_factor=1.0, mode="bilinear").view(-1, 4096),
        ),
    ]:
        with on_our_kernels(op):
            assert torch.equal(function(x)[-1024:], function(x[:1024]))
    del x
    torch.cuda.empty_cache()


@pytest.mark.every_release
def test_what_we_do_not_handle_is_pytorchs():
    x, ones = normal((4, 6, 8), "float32"), torch.ones(8, device=DEVICE)
    with left_to_pytorch("norm"), left_to_pytorch("softmax"):
        check_as_stock(F.layer_norm, x, (7,))
        check_as_stock(F.layer_norm, x, (8,), ones[:6])
        check_as_stock(F.layer_norm, x, (8,), ones.double())
        check_as_stock(F.layer_norm, x, (8,), ones[:1].expand(8))
        check_as_stock(F.layer_norm, x[:0], (8,))
        check_as_stock(F.rms_norm, x.double(), (8,))
        check_as_stock(F.group_norm, x, 4)
        check_as_stock(F.batch_norm, x, None, None, None, None, True)
        check_as_stock(F.batch_norm, x, ones, ones)
        check_as_stock(F.softmax, x, 3)
        check_as_stock(F.softmax, x[0, 0, 0], 0)
        check_as_stock(F.softmax, x.long(), 0)
