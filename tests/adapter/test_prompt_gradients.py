"""The backward pass of attention to a short prompt, which one kernel computes tile by tile."""

import pytest

from .checks import ON_GPU, error_of, normal, torch
from .test_gradients import check, check_what_is_not_finite, exact, inputs, ours

pytestmark = pytest.mark.parametrize("family", ["backward_half2_cross"])

#: Rounding fp32's results to fp16 leaves less error than this in dQ and dK.
HALF2_ERROR = 5e-4


def prompted(**sizes):
    return inputs("float16", **{"queries": 1000 if ON_GPU else 100, "keys": 77, "dim": 64} | sizes)


def stayed_in_half2(results, tensors, **options):
    return min(map(error_of, results[:2], exact(tensors, **options))) > HALF2_ERROR


@pytest.mark.parametrize(("keys", "dim"), [(77, 64), (80, 40), (17, 33)])
def test_grouped_queries_and_scales(family, keys, dim):
    tensors = prompted(heads=4, keys=keys, dim=dim)
    for scale in (None, -0.1):
        results = check(family, tensors, enable_gqa=True, scale=scale)
        assert stayed_in_half2(results, tensors, enable_gqa=True, scale=scale)
    assert all(map(torch.equal, results, ours(tensors, family, enable_gqa=True, scale=scale)))
    assert not any(result.any() for result in ours(tensors, family, enable_gqa=True, scale=0.0)[:2])


@pytest.mark.parametrize("deviation", [1.5, 2, 3, 5])
def test_sharp_scores_stay_in_half2(family, deviation):
    tensors = prompted(deviation=deviation)
    assert stayed_in_half2(check(family, tensors), tensors)


def test_offsets_a_first_token_that_holds_each_row_and_padding_that_is_all_the_same(family):
    q, k, v, grad = prompted()
    offset = [q, k + normal((64,), "float16", 10), v + normal((64,), "float16", 10), grad]
    assert stayed_in_half2(check(family, offset), offset)
    which = torch.tensor([0, *range(1, 10), *[10] * 67], device=q.device)
    check(family, [q, k[:, :, which], v[:, :, which], grad])
    q[..., 0], k[..., 0, 0] = 4, 16
    check(family, [q, k, v, grad])


@pytest.mark.parametrize("factor", [2.0**-10, 2.0**7])
def test_the_size_of_a_gradient_changes_no_digit(family, factor):
    q, k, v, grad = prompted()
    grad = grad.where(grad.abs() > 0.1, 0)  # so that scaling it is exact
    for result, plain in zip(ours([q, k, v, grad * factor], family), ours([q, k, v, grad], family), strict=True):
        assert (result.double() - plain.double() * factor).abs().max() <= 2.0**-24 * max(1, factor)


@pytest.mark.parametrize("doublings", [10, 18])
def test_faint_rows_keep_their_gradients_beside_large_ones(family, doublings):
    q, k, v, grad = prompted(queries=64)
    grad *= 2.0**8
    grad[..., 40:, :] *= 2.0**-doublings
    grad[..., 50, :] = 0
    result = ours([q, k, v, grad], family)[0]
    error = error_of(result[..., 40:, :], exact([q, k, v, grad])[0][..., 40:, :])
    assert error < 3e-3
    assert (error > HALF2_ERROR) == (doublings == 10)
    assert not result[..., 50, :].any()


@pytest.mark.parametrize("sizes", [(1e3, 1e-3, 1), (1e-3, 1e3, 1), (1, 1, 1e-3), (1, 1, 300)])
def test_values_too_large_or_small_for_half2(family, sizes):
    check(family, [x * size for x, size in zip(prompted(queries=100), (*sizes, 1), strict=True)])


def test_tiles_in_fp32_are_joined_with_those_in_half2(family):
    tensors = prompted(queries=200)
    tensors[3][..., 70, :] *= 2.0**-20
    d_q, right = check(family, tensors)[0], exact(tensors)[0]
    errors = [error_of(d_q[..., rows, :], right[..., rows, :]) for rows in (slice(64), slice(64, 128))]
    assert errors[0] > HALF2_ERROR > errors[1]


def test_overflow_and_values_that_are_not_finite_reach_the_gradients(family):
    check_what_is_not_finite(family, queries=70, keys=77, dim=64)
    q, k, v, grad = prompted(queries=256, keys=8)
    for size, is_finite in [(2047, True), (2048, False)]:
        d_v = ours([q, k, v, torch.full_like(grad, size)], family, scale=1e-20)[2]
        assert d_v.isfinite().all() == is_finite
