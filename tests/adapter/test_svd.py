"""linalg.svd, and what PyTorch builds on it."""

import math

import pytest

from .checks import DEVICE, ON_GPU, check_as_stock, counts, layout_of, left_to_pytorch, on_our_kernels, stock, torch
from .test_eigh import EIGH_TYPES, matrices

SIDE = 100 if ON_GPU else 13


def wide(x):
    return x.to(torch.complex128)


def check(a, full_matrices=False):
    """Returns the singular values."""
    with on_our_kernels("svd"):
        u, s, vh = torch.linalg.svd(a, full_matrices)
        assert torch.equal(torch.linalg.svdvals(a), s)
    with stock():
        theirs = torch.linalg.svd(a, full_matrices)
        right = torch.linalg.svdvals(wide(a).cpu()).to(DEVICE)  # cuSOLVER's own error can pass our bound
    assert [(x.shape, x.dtype) for x in (u, s, vh)] == [(x.shape, x.dtype) for x in theirs]
    assert layout_of(u) == layout_of(theirs.U)
    assert layout_of(vh) == layout_of(theirs.Vh if ON_GPU else theirs.Vh.contiguous())
    rank, bound = s.shape[-1], (16 + sum(a.shape[-2:])) * torch.finfo(a.dtype).eps
    size = wide(a).norm(dim=(-2, -1))
    residual = (wide(u[..., :rank]) * wide(s)[..., None, :] @ wide(vh[..., :rank, :]) - a).norm(dim=(-2, -1))
    assert (residual <= bound * size).all()
    assert ((s - right).norm(dim=-1) <= bound * size).all()
    for gram in (wide(u).mH @ wide(u), wide(vh) @ wide(vh).mH):
        assert (gram - torch.eye(gram.shape[-1], device=DEVICE)).abs().max() <= bound
    return s


@pytest.mark.parametrize("dtype", EIGH_TYPES)
@pytest.mark.parametrize("full_matrices", [False, True])
def test_square_tall_and_wide(dtype, full_matrices):
    for shape in [(2, SIDE, SIDE), (2, 3 * SIDE, 5), (2, 6, 3 * SIDE), (1, 7), (7, 1), (1, 1)]:
        check(matrices(shape, dtype), full_matrices)


@pytest.mark.every_release
def test_layouts():
    a = matrices((2, 3, 6, 5), "complex64")
    for view in (a, a[0].mT, a[0].mH, a[:, 0, ::2], a[0, :1].expand(4, 6, 5), a.transpose(0, 1)):
        check(view)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_matrices_that_lack_rank_get_orthonormal_vectors(dtype):
    a = matrices((SIDE + 2, SIDE), dtype)
    for lacking in (a * 0, a * 0 + 1, a[:, :3] @ a[:3], a.triu(4), a.where(a.abs() > 2, 0), a[:, [0] * SIDE]):
        check(lacking, full_matrices=True)


def test_small_singular_values_are_not_lost_as_squaring_would_lose_them():
    a = matrices((SIDE + 9, SIDE), "float32")
    for scale in (1e-25, 1e25):
        check(a * scale)
    graded = a * torch.logspace(0, -10, SIDE, device=DEVICE)
    with stock():
        right = torch.linalg.svdvals(graded.double().cpu())
    assert (check(graded).cpu() / right - 1).abs().max() < 1e-4


def test_a_matrix_too_large_for_shared_memory():
    check(matrices((2, 400, 8), "complex128"))


@pytest.mark.parametrize("spoil", [math.nan, math.inf, 1e35, 1e-35])
def test_a_matrix_that_is_not_finite_or_is_extreme_gets_pytorchs_own_behaviour(spoil):
    a = matrices((3, 5, 4), "float32")
    a[1] *= spoil
    check_as_stock(torch.linalg.svd, a)


@pytest.mark.every_release
def test_what_is_invalid_empty_or_names_a_driver_is_pytorchs():
    a = matrices((3, 5, 4), "float32")
    with left_to_pytorch("svd"):
        for argument in (a[0, 0], a[:0], a.half(), a.int()):
            check_as_stock(torch.linalg.svd, argument)
        check_as_stock(lambda: torch.linalg.svd(a, driver="gesvd"))


@pytest.mark.every_release
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_functions_that_are_built_on_it_and_their_gradients(dtype):
    def polar(a):
        u, _, vh = torch.linalg.svd(a, full_matrices=False)
        return u @ vh

    def with_gradient(function, a):
        result = function(a.requires_grad_())
        return result, torch.autograd.grad(result.abs().sum(), a)[0]

    a = matrices((2, 4, 6), dtype)
    for function in (polar, torch.linalg.pinv, torch.linalg.cond, lambda a: torch.linalg.matrix_norm(a, "nuc")):
        before = counts("svd")["custom"]
        ours = with_gradient(function, a)
        assert counts("svd")["custom"] > before
        with stock():
            torch.testing.assert_close(ours, with_gradient(function, a))
    with on_our_kernels("svd"):
        assert torch.linalg.matrix_rank(a[..., :2] @ a[:, :2]).tolist() == [2, 2]
