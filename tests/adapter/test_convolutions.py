"""The convolutions that PyTorch runs without cuDNN."""

import functools

import pytest

from .checks import TYPES, F, check, check_as_stock, left_to_pytorch, normal, torch

BALANCED = {"float16": 1.5e-3, "bfloat16": 3e-3, "float32": 1e-5}


def check_without_libraries(function, x, weight, channels, dtype, **options):
    tensors = normal(x, dtype), normal(weight, dtype, 0.1), normal((channels,), dtype)
    with torch.backends.cudnn.flags(enabled=False), torch.backends.mkldnn.flags(enabled=False):
        check("conv", functools.partial(function, **options), *tensors, bound=BALANCED[dtype])


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("name", "x", "weight", "channels", "options"),
    [
        ("conv1d", (2, 6, 99), (10, 6, 5), 10, {"stride": 2, "padding": 1}),
        ("conv2d", (2, 8, 12, 13), (16, 8, 3, 3), 16, {"padding": 1}),
        ("conv2d", (2, 8, 12, 13), (12, 4, 3, 2), 12, {"groups": 2, "stride": (1, 2)}),
        ("conv2d", (1, 8, 15, 14), (9, 8, 3, 3), 9, {"dilation": 2}),
        ("conv3d", (1, 4, 7, 8, 9), (6, 4, 2, 3, 3), 6, {"dilation": (2, 1, 1), "padding": 1}),
        ("conv_transpose2d", (2, 8, 6, 7), (8, 5, 4, 3), 5, {"stride": 2, "padding": 1, "output_padding": 1}),
        ("conv_transpose3d", (1, 4, 4, 5, 6), (4, 3, 3, 3, 2), 3, {"stride": 2}),
    ],
)
def test_im2cols_routes(name, x, weight, channels, options, dtype):
    check_without_libraries(getattr(F, name), x, weight, channels, dtype, **options)


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("dtype", TYPES)
def test_depthwise(dtype):
    check_without_libraries(F.conv2d, (2, 32, 30, 33), (64, 1, 5, 5), 64, dtype, groups=32, padding=2)
    check_without_libraries(F.conv1d, (2, 32, 300), (32, 1, 4), 32, dtype, groups=32, stride=2, dilation=2)
    check_without_libraries(F.conv3d, (2, 8, 6, 10, 11), (8, 1, 3, 3, 3), 8, dtype, groups=8, padding=1)


def test_what_is_invalid_gets_pytorchs_error():
    x, weight = normal((1, 4, 5, 5), "float32"), normal((3, 4, 3, 3), "float32")
    slow = torch.ops.aten._slow_conv2d_forward
    with left_to_pytorch("conv"):
        check_as_stock(slow, x, weight[:, :2], [3, 3], None, [1, 1], [0, 0])
        check_as_stock(slow, x, weight, [3, 3], None, [0, 1], [0, 0])
        check_as_stock(slow, x[:, :, :2], weight, [3, 3], None, [1, 1], [0, 0])
        check_as_stock(slow, x.double(), weight.double(), [3, 3], None, [1, 1], [0, 0])
