"""linalg.qr and linalg.lstsq."""

import math

import pytest

from .checks import DEVICE, ON_GPU, check_as_stock, counts, layout_of, left_to_pytorch, on_our_kernels, stock, torch
from .test_eigh import EIGH_TYPES, matrices
from .test_svd import SIDE, wide

SHAPES = [(2, SIDE, SIDE), (2, 3 * SIDE, 5), (2, 6, 3 * SIDE), (1, 7), (7, 1), (1, 1)]


def lstsq(a, b):
    return torch.linalg.lstsq(a, b, driver=None if ON_GPU else "gels")


def beside_stock(function, *arguments):
    with on_our_kernels("qr"):
        ours = function(*arguments)
    with stock():
        theirs = function(*arguments)
    assert [(x.shape, x.dtype, layout_of(x)) for x in ours] == [(x.shape, x.dtype, layout_of(x)) for x in theirs]
    return ours, theirs


def assert_alike(ours, theirs):
    """For matrices that are not near to singular. Other signs would be far off."""
    for mine, right in zip(ours, theirs, strict=True):
        assert (wide(mine) - right).norm() <= torch.finfo(ours[0].dtype).eps ** 0.5 * wide(right).norm()


def check_qr(a, mode="reduced"):
    (q, r), theirs = beside_stock(torch.linalg.qr, a, mode)
    assert torch.equal(r, r.triu())
    if mode != "r":
        bound = (16 + sum(a.shape[-2:])) * torch.finfo(a.dtype).eps
        assert ((wide(q) @ wide(r) - a).norm(dim=-2) <= bound * wide(a).norm(dim=-2)).all()
        assert (wide(q).mH @ wide(q) - torch.eye(q.shape[-1], device=DEVICE)).abs().max() <= bound
    return (q, r), theirs


@pytest.mark.parametrize("dtype", EIGH_TYPES)
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_qr_of_square_tall_and_wide_matrices_has_pytorchs_signs(dtype, mode):
    for shape in SHAPES:
        assert_alike(*check_qr(matrices(shape, dtype), mode))


@pytest.mark.parametrize("dtype", EIGH_TYPES)
def test_least_squares_and_least_norm(dtype):
    for shape in SHAPES:
        a = matrices(shape, dtype) + 3 * SIDE**0.5 * torch.eye(*shape[-2:], device=DEVICE)
        for b in (matrices((*shape[:-1], 3), dtype), matrices(shape[:-1], dtype)):
            assert_alike(*beside_stock(lstsq, a, b))


@pytest.mark.every_release
def test_layouts_and_a_shared_right_side():
    a = matrices((2, 3, 9, 4), "complex64")
    for view in (a, a[0].mT, a[0].mH, a[:, 0, ::2], a[0, :1].expand(4, 9, 4), a.transpose(0, 1)):
        assert_alike(*check_qr(view))
        b = matrices((*[1] * (view.ndim - 2), 2, view.shape[-2]), "complex64").mH
        assert_alike(*beside_stock(lstsq, view, b))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_matrices_that_lack_rank_get_an_orthonormal_q(dtype):
    a = matrices((SIDE + 2, SIDE), dtype)
    for lacking in (a * 0, a * 0 + 1, a[:, :3] @ a[:3], a.triu(4), a.where(a.abs() > 2, 0), a[:, [0] * SIDE]):
        check_qr(lacking, "complete")


def test_a_triangular_matrix_is_its_own_r():
    a = matrices((2, 5, 5), "float32").triu()
    (_, r), _ = check_qr(a)
    assert torch.equal(r, a)


def test_a_pivot_of_minus_zero_gets_pytorchs_signs():
    assert_alike(*check_qr(-torch.eye(3, device=DEVICE)[[1, 0, 2]].expand(2, 3, 3)))


@pytest.mark.process(fresh=True, mode="custom")
@pytest.mark.parametrize("op", ["qr", "svd"])
def test_huge_values_do_not_count_against_a_kernel_in_tuning(op):
    function = getattr(torch.linalg, op)
    function(torch.tensor([[2e38, 2e38], [1e38, 1e38]], device=DEVICE))
    with on_our_kernels(op):
        function(matrices((2, 2), "float32"))


def test_badly_scaled_rows_and_columns():
    a = matrices((SIDE + 9, SIDE), "float32")
    check_qr(a * torch.logspace(30, -30, SIDE, device=DEVICE))
    rows = torch.logspace(0, -30, SIDE + 9, device=DEVICE)[:, None]
    (q, r), _ = check_qr(a * rows)
    assert ((q.double() @ r.double() / rows - a).norm(dim=-1) <= 1e-2 * a.norm(dim=-1)).all()
    b = matrices((SIDE + 9, 2), "float32")
    with on_our_kernels("qr"):
        assert torch.equal(lstsq(a * 2.0**-100, b * 2.0**-90).solution, lstsq(a, b).solution * 2**10)


def test_matrices_too_large_for_shared_memory():
    a = matrices((2, 400, 8), "complex128")
    check_qr(a)
    assert_alike(*beside_stock(lstsq, a, matrices((2, 400, 2), "complex128")))


@pytest.mark.parametrize("spoil", [math.nan, math.inf])
def test_what_is_not_finite_spoils_only_the_columns_from_its_own_on(spoil):
    a = matrices((3, 6, 4), "float32")
    clean, _ = check_qr(a)
    a[1, 3, 2] = spoil
    for ours, before in zip(beside_stock(torch.linalg.qr, a)[0], clean, strict=True):
        assert torch.equal(ours[::2], before[::2])
        assert torch.equal(ours[1, :, :2], before[1, :, :2])
        assert not ours[1, :, 2].isfinite().all()


@pytest.mark.parametrize("spoil", [0, math.nan, math.inf])
def test_a_system_that_is_singular_or_not_finite_gets_pytorchs_own_behaviour(spoil):
    a, b = matrices((3, 6, 4), "float32"), matrices((3, 6, 2), "float32")
    a[1, :, 2] *= spoil
    check_as_stock(lstsq, a, b)
    a[1, :, 2] = a[1, :, 0]
    check_as_stock(lstsq, a, b)


@pytest.mark.every_release
def test_what_is_invalid_or_empty_is_pytorchs():
    a = matrices((3, 5, 4), "float32")
    with left_to_pytorch("qr"):
        for argument in (a[0, 0], a[:0], a.half(), a.int()):
            check_as_stock(torch.linalg.qr, argument)
            check_as_stock(lstsq, argument, argument)
        check_as_stock(torch.linalg.qr, a, "economic")
        for b in (a.double(), a[:, 1:], a[:2], a[..., :0], a[None]):
            check_as_stock(lstsq, a, b)
        check_as_stock(lambda: torch.linalg.lstsq(a, a, driver="gelsd"))


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients(dtype):
    def with_gradients(function, *inputs):
        result = function(*(x.requires_grad_() for x in inputs))
        return result, torch.autograd.grad(result.abs().sum(), inputs)

    a, b = matrices((2, 6, 4), dtype), matrices((2, 6, 3), dtype)
    for function, inputs in [
        (lambda a: torch.cat(torch.linalg.qr(a), -2), [a]),
        (lambda a, b: lstsq(a, b).solution, [a, b]),
    ]:
        before = counts("qr")["custom"]
        ours = with_gradients(function, *inputs)
        assert counts("qr")["custom"] > before
        with stock():
            torch.testing.assert_close(ours, with_gradients(function, *inputs))
