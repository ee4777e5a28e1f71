"""linalg.eigh and linalg.eigvalsh on each of cuSOLVER's batched drivers."""

import math
import os
from unittest import mock

import pytest

from .checks import (
    DEVICE,
    ON_GPU,
    check_as_stock,
    cmpshim,
    layout_of,
    left_to_pytorch,
    on_our_kernels,
    outcome,
    stock,
    torch,
)

EIGH_TYPES = ["float32", "float64", "complex64", "complex128"]
DRIVERS = ["syev", "syevj"]


def matrices(shape, dtype):
    """They are not Hermitian, so each triangle is another problem."""
    return torch.randn(shape, dtype=getattr(torch, dtype), device=DEVICE)


def residual(a, uplo, values, vectors):
    wide = torch.complex128
    a, values, vectors = a.to(wide), values.to(wide), vectors.to(wide)
    below = a.tril(-1) if uplo == "L" else a.triu(1).mH
    whole = below + below.mH + a.diagonal(0, -2, -1).real.diag_embed()
    skew = vectors.mH @ vectors - torch.eye(a.shape[-1], device=DEVICE)
    return float((whole @ vectors - vectors * values.unsqueeze(-2)).norm() / whole.norm()), float(skew.abs().max())


def check(family, a, uplo="L"):
    with on_our_kernels("eigh", family):
        values, vectors = torch.linalg.eigh(a, uplo)
        alone = torch.linalg.eigvalsh(a, uplo)
    with stock():
        theirs = torch.linalg.eigh(a, uplo)
    ours, stocks = residual(a, uplo, values, vectors), residual(a, uplo, *theirs)
    print(f"residual and skew: {ours[0]:.1e} {ours[1]:.1e}; PyTorch's: {stocks[0]:.1e} {stocks[1]:.1e}")
    rounding = 8 * a.shape[-1] * torch.finfo(a.dtype).eps
    assert max(ours) <= rounding
    assert [layout_of(values), layout_of(vectors)] == [layout_of(x) for x in theirs]
    for result in (values, alone):
        assert (result - theirs[0]).abs().max() <= rounding * theirs[0].abs().max()
    return ours[0] / max(stocks[0], 1e-300)


@pytest.mark.parametrize("dtype", EIGH_TYPES)
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize("family", DRIVERS)
def test_each_type_and_triangle(family, uplo, dtype):
    for n in (2, 32, 33) if ON_GPU else (2, 9):
        check(family, matrices((16, n, n), dtype), uplo)


@pytest.mark.parametrize("family", DRIVERS)
def test_layouts_and_large_batches(family):
    a = matrices((2, 3, 8, 8), "complex64")
    for view in (
        a,
        a[0, 0],
        a[0].mT,
        a[0].mH,
        a[:, 0, :5, :5],
        a[0, :1].expand(4, 8, 8),
        a.transpose(0, 1),
        a[0, :, :1, :1],
    ):
        check(family, view)
    a = matrices((70_000 if ON_GPU else 1100, 3, 3), "float32")
    with on_our_kernels("eigh", family):
        assert max(residual(a, "L", *torch.linalg.eigh(a))) < 1e-5


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("family", DRIVERS)
def test_a_matrix_that_is_not_finite_or_is_extreme_gets_pytorchs_own_behaviour(family, dtype):
    def hook():
        return cmpshim._torch._adapter.installed.members["_linalg_eigh"].hook

    for spoil in (math.nan, math.inf, 1e30 if dtype == "float32" else 1e200, 1e-30 if dtype == "float32" else 1e-200):
        a = matrices((4, 40, 40) if ON_GPU else (4, 5, 5), dtype)
        a[2] *= spoil
        for function in (torch.linalg.eigh, torch.linalg.eigvalsh):
            # In complex128, the code in PyTorch's error differs from run to run.
            with mock.patch.object(hook(), "original", wraps=hook().original) as pytorchs:
                result = outcome(function, a)
            assert pytorchs.call_count == 1
            if dtype == "float32":
                check_as_stock(function, a)
                continue
            with stock():
                assert isinstance(result[0], type) == isinstance(outcome(function, a)[0], type)
    # The other triangle is not read.
    a = matrices((4, 6, 6), dtype)
    with on_our_kernels("eigh", family):
        assert torch.equal(torch.linalg.eigvalsh(a), torch.linalg.eigvalsh(a + torch.full_like(a, math.nan).triu(1)))


@pytest.mark.only_on("emulator")
@pytest.mark.parametrize("dtype", EIGH_TYPES)
@pytest.mark.parametrize("fault", ["values", "length", "order"])
def test_a_wrong_result_from_the_driver_is_noticed_and_pytorch_solves_again(fault, dtype):
    for n, scale in [(3, 1e-14), (18, 1), (3, 1e13)]:
        a = matrices((2, n, n), dtype) * scale
        with mock.patch.dict(os.environ, EMULATED_SOLVER_FAULT=fault), on_our_kernels("eigh"):
            check_as_stock(torch.linalg.eigh, a)
            if fault == "values":
                check_as_stock(torch.linalg.eigvalsh, a)


@pytest.mark.only_on("emulator")
def test_a_wrong_result_is_noticed_in_the_last_part_of_a_split_batch():
    a = torch.zeros(1100, 3, 3)  # the fault is a factor, which leaves zeros right
    a[-1] = matrices((3, 3), "float32")
    with mock.patch.dict(os.environ, EMULATED_SOLVER_FAULT="values"), on_our_kernels("eigh"):
        check_as_stock(torch.linalg.eigvalsh, a)


@pytest.mark.only_on("emulator")
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_residual_within_the_bound_is_kept_though_it_lies_in_one_corner(dtype):
    n = 33
    a = torch.zeros((2, n, n), dtype=getattr(torch, dtype))
    a[:, -1, -1] = 1
    with mock.patch.dict(os.environ, EMULATED_SOLVER_FAULT="component"), on_our_kernels("eigh"):
        values, vectors = torch.linalg.eigh(a)
    # PyTorch's own result would have no error at all.
    assert 2 < residual(a, "L", values, vectors)[0] / (n * torch.finfo(a.dtype).eps) < 8


@pytest.mark.parametrize("dtype", EIGH_TYPES)
def test_a_constant_matrix_is_solved_within_the_bound_or_by_pytorch(dtype):
    for value in (0.1, 1, -1 / 3, 1.999, 1e-7, 3e5):
        for n in (8, 31, 40) if ON_GPU else (8,):
            a = torch.full((4, n, n), value, dtype=getattr(torch, dtype), device=DEVICE)
            with on_our_kernels("eigh"):
                ours = max(residual(a, "L", *torch.linalg.eigh(a)))
            if not ours <= 8 * n * torch.finfo(a.dtype).eps:
                print(f"{value}, order {n}: {ours:.1e}, which must be PyTorch's own")
                check_as_stock(torch.linalg.eigh, a)


@pytest.mark.only_on("emulator")
@pytest.mark.process(fresh=True, mode="custom", env={"EMULATED_OLD_SOLVER": "1"})
def test_an_old_cusolver_has_jacobi_alone():
    check("syevj_alone", matrices((4, 6, 6), "float64"))


@pytest.mark.only_on("gpu")
@pytest.mark.process
@pytest.mark.parametrize(
    ("dtype", "batch", "n"),
    [("float32", 500, 100), ("float64", 128, 33), ("complex64", 64, 48), ("complex128", 64, 48)],
)
def test_auto_batches_what_pytorch_loops_over(dtype, batch, n):
    assert check("", matrices((batch, n, n), dtype)) <= 2


@pytest.mark.every_release
def test_gradients_are_pytorchs_over_our_results():
    a = matrices((3, 5, 5), "float64").requires_grad_()

    def gradient():
        values, vectors = torch.linalg.eigh(a + a.mT)
        return torch.autograd.grad(values.exp().sum() + vectors.square()[..., 0].cumsum(-1).sum(), a)[0]

    with on_our_kernels("eigh"):
        ours = gradient()
    with stock():
        torch.testing.assert_close(ours, gradient())


@pytest.mark.every_release
def test_what_is_invalid_gets_pytorchs_error():
    a = matrices((2, 4, 4), "float32")
    with left_to_pytorch("eigh"):
        for args in [(a[:, :3],), (a[0, 0],), (a.half(),), (a.long(),), (a, "X"), (a[:0],), (a[:, :0, :0],)]:
            check_as_stock(torch.linalg.eigh, *args)
