"""Attention with gradients, where PyTorch has no fused back end and the autograd function is ours."""

import math
from collections import Counter
from unittest import mock

import pytest

from .checks import DEVICE, ON_GPU, TYPES, F, cmpshim, counts, error_of, normal, on_our_kernels, stock, torch
from .test_attention import bound, reference

FAMILIES = ["backward_half2", "backward_split", "backward_ffma"]
LENGTH = 700 if ON_GPU else 70


def unfused(*args, **options):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(*args, **options)


def inputs(dtype, heads=2, kv_heads=2, queries=LENGTH, keys=LENGTH + 3, dim=40, deviation=1.0):
    """Q, K, V and the output's gradient. Heads lie side by side, as after a projection."""
    shapes = (queries, heads, deviation), (keys, kv_heads, deviation), (keys, kv_heads, 1), (queries, heads, 1)
    return [normal((1, rows, count, dim), dtype, size).transpose(1, 2) for rows, count, size in shapes]


def gradients(function, q, k, v, grad, **options):
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    return torch.autograd.grad(function(*leaves, **options), leaves, grad)


def ours(tensors, family="backward", function=unfused, **options):
    leaves = [x.detach().requires_grad_() for x in tensors[:3]]
    with on_our_kernels("attention"):
        out = function(*leaves, **options)
    with on_our_kernels("attention", family):
        return torch.autograd.grad(out, leaves, tensors[3])


def exact(tensors, **options):
    with stock():
        return gradients(reference, *(x.double() for x in tensors), **options)


def check(family, tensors, function=unfused, room=1, **options):
    results = ours(tensors, family, function, **options)
    errors = [error_of(result, right) for result, right in zip(results, exact(tensors, **options), strict=True)]
    print(*(f"{error:.1e}" for error in errors))
    assert max(errors) <= room * bound(family.removeprefix("backward_"), str(tensors[0].dtype).removeprefix("torch."))
    return results


def reasons_during(function):
    before = counts("attention")["vendor_reasons"]
    result = function()
    return result, dict(Counter(counts("attention")["vendor_reasons"]) - Counter(before))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_masks_and_grouped_queries(family, dtype):
    tensors = inputs(dtype, heads=4)
    terms = normal((LENGTH, LENGTH + 3), dtype)
    hidden_row = (terms > -1).index_fill(0, torch.tensor([5], device=DEVICE), False)
    for options in ({}, {"is_causal": True, "scale": -0.1}, {"attn_mask": terms}, {"attn_mask": hidden_row}):
        check(family, tensors, enable_gqa=True, **options)


@pytest.mark.every_release
@pytest.mark.parametrize("family", ["backward_split"])
def test_fewer_axes_broadcasts_and_one_tensor_in_three_places(family):
    q, k, v, grad = inputs("float32", queries=9, keys=12, dim=8)
    check(family, [x[0] for x in (q, k, v, grad)])
    check(family, [x[0, 0] for x in (q, k, v, grad)])
    check(family, [torch.cat([q, -q]), k[:, :1], v[:, :1], grad[..., :1, :1].expand(2, 2, 9, 8)])
    x = q.requires_grad_()
    with on_our_kernels("attention"):
        (result,) = torch.autograd.grad(unfused(x, x, x), x, grad)
    assert error_of(result, sum(exact([q, q, q, grad]))) < 2e-5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["backward_half2"])
def test_sharp_scores_offsets_and_a_sink(family, dtype):
    sizes = {"heads": 1, "kv_heads": 1, "keys": 4 * LENGTH, "dim": 64}
    check(family, inputs(dtype, deviation=2, **sizes))
    check(family, inputs(dtype, deviation=3, **sizes), is_causal=True)
    q, k, v, grad = inputs(dtype, **sizes)
    check(family, [q, k + normal((64,), dtype, 10), v, grad])
    # Where one key holds most of every row, dS cancels, and the forward pass's own errors count for more.
    q[..., 0], k[..., 0, 0] = 4, 12
    check(family, [q, k, v, grad], room=2)


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_short_rows_with_one_dominant_key_do_not_suffer_from_the_outputs_rounding(family):
    check(family, inputs("bfloat16", keys=6, dim=8, deviation=6))


@pytest.mark.parametrize(("dtype", "doublings"), [("float16", 8), ("bfloat16", 60)])
@pytest.mark.parametrize("family", ["backward_half2"])
def test_the_size_of_a_gradient_changes_no_digit(family, dtype, doublings):
    q, k, v, grad = inputs(dtype)
    grad = grad.where(grad.abs() > 0.02, 0)  # so that scaling it is exact
    usual = ours([q, k, v, grad], family)
    for factor in (2.0**-doublings, 2.0**doublings):
        for result, plain in zip(ours([q, k, v, grad * factor], family), usual, strict=True):
            limits = torch.finfo(plain.dtype)
            assert (result.double() - plain.double() * factor).abs().max() <= limits.tiny * limits.eps * max(1, factor)


@pytest.mark.parametrize("doublings", [12, 60])
@pytest.mark.parametrize("family", ["backward_half2"])
def test_tokens_with_tiny_gradients_keep_them_beside_large_ones(family, doublings):
    q, k, v, grad = inputs("bfloat16", keys=LENGTH)
    grad[..., 40:, :] *= 2.0**-doublings
    grad[..., 50, :] = 0
    results, rights = ours([q, k, v, grad], family, is_causal=True), exact([q, k, v, grad], is_causal=True)
    for result, right in zip(results, rights, strict=True):
        assert error_of(result[..., 40:64, :], right[..., 40:64, :]) < 6e-3
    assert not results[0][..., 50, :].any()


def check_what_is_not_finite(family, **sizes):
    for place in range(4):
        for value in (math.inf, math.nan):
            tensors = inputs("float16", **sizes)
            tensors[place][0, 1, 60, 3] = value
            with stock():
                theirs = gradients(unfused, *tensors)
            for result, stocks in zip(ours(tensors, family), theirs, strict=True):
                assert stocks.isfinite().all() or not result.isfinite().all()
                assert result[0, 0].isfinite().all()


@pytest.mark.parametrize("keys", [40, 136])
@pytest.mark.parametrize("family", FAMILIES[:1])
def test_one_row_whose_scores_are_beyond_half2(family, keys):
    tensors = inputs("float16", queries=64, keys=keys, dim=64)
    tensors[0][..., 5, :] *= 400
    check(family, tensors)


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_overflow_and_values_that_are_not_finite_reach_the_gradients(family):
    check_what_is_not_finite(family)
    q, k, v, grad = inputs("float16", queries=64, keys=2)
    for size, is_finite in [(2047, True), (2048, False)]:
        d_v = ours([q * 0, k, v / 1000, torch.full_like(grad, size)], family)[2]
        assert d_v.isfinite().all() == is_finite


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("family", FAMILIES[:2])
def test_a_row_that_is_hidden_by_the_least_number_has_even_weights(family, dtype):
    tensors = inputs(dtype)
    mask = torch.zeros(LENGTH, LENGTH + 3, device=DEVICE)
    mask[:9] = torch.finfo(mask.dtype).min
    check(family, tensors, attn_mask=mask)


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_results_repeat_bit_for_bit(family):
    tensors = inputs("float16", heads=4, deviation=2)
    first, second = (ours(tensors, family, enable_gqa=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.every_release
def test_what_is_kept_for_the_backward_pass_is_linear_in_the_length():
    q, k, v, _ = inputs("float16", dim=8)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        unfused(q.requires_grad_(), k, v)
    assert sum(kept) <= 4 * k.numel() + 2 * LENGTH + 1


@pytest.mark.every_release
@pytest.mark.process(assume_card="50hx", env={"EMULATED_VENDOR_US": "50000"})
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_under_autocast_while_both_passes_are_tuned(reentrant):
    from torch.utils.checkpoint import checkpoint

    tensors = inputs("float32", queries=LENGTH * (1 + reentrant), keys=40)
    leaves = [x.requires_grad_() for x in tensors[:3]]
    before = counts("attention")
    with torch.autocast(DEVICE, torch.bfloat16):
        out = checkpoint(unfused, *leaves, use_reentrant=reentrant)
    out.backward(tensors[3].bfloat16())
    after = counts("attention")
    # On a real GPU the vendor may win the forward pass, and then has the backward one without a call to us.
    backward = int(after["vendor_reasons"].get("as_before") == before["vendor_reasons"].get("as_before"))
    assert (after["calls"], after["tuned"]) == (before["calls"] + 2 + backward, before["tuned"] + 1 + backward)
    assert ON_GPU or after["vendor"] == before["vendor"]
    for leaf, right in zip(leaves, exact([x.bfloat16() for x in tensors]), strict=True):
        assert error_of(leaf.grad, right) < 6e-3


@pytest.mark.every_release
@pytest.mark.parametrize("refused", [0, 1])
def test_checkpointing_bears_a_kernel_that_runs_in_only_one_of_its_passes(refused):
    from torch.utils.checkpoint import checkpoint

    tensors = inputs("float32", queries=11, keys=13)
    right = exact(tensors)
    ours(tensors)
    front = cmpshim._torch._adapter.installed.members["scaled_dot_product_attention"]
    runs = [front.run, front.run]
    runs[refused] = lambda plan, keys, args, kwargs: (0, None, args)

    def next_run(*args):
        return runs.pop(0)(*args)

    with mock.patch.object(front, "run", next_run):
        results = gradients(lambda *qkv: checkpoint(unfused, *qkv, use_reentrant=False), *tensors)
    assert max(map(error_of, results, right)) < 2e-5
    front.balance = -1
    with mock.patch.object(front.group.backend.core, "demands", return_value=["while_it_pays"] * 99):
        front.settle()
    assert front.active


@pytest.mark.process(assume_card="50hx", config="[[pin]]\nop = 'attention'\nuse = 'vendor'")
def test_a_shape_that_went_to_pytorch_stays_there():
    tensors = inputs("float32", queries=11, keys=13)
    results, reasons = reasons_during(lambda: [gradients(unfused, *tensors) for _ in range(2)])
    assert reasons == {"pin": 1, "as_before": 1}
    with stock():
        assert all(map(torch.equal, results[1], gradients(unfused, *tensors)))


@pytest.mark.every_release
def test_dropout_second_derivatives_and_a_masks_gradient_are_pytorchs():
    q, k, v, grad = inputs("float32", queries=11, keys=13)
    assert reasons_during(lambda: gradients(unfused, q, k, v, grad, dropout_p=0.5))[1] == {"dropout": 1}
    bias = normal((11, 13), "float32").requires_grad_()
    assert reasons_during(lambda: unfused(q, k, v, bias).backward(grad))[1] == {"unknown_call": 1}
    assert bias.grad.any()

    def curvature(function, x):
        x = x[..., :11, :].detach().requires_grad_()
        (slope,) = torch.autograd.grad(function(x, x, x, bias[:, :11] > -1).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    result, reasons = reasons_during(lambda: curvature(unfused, k))
    assert reasons == {"second_derivative": 1}
    assert error_of(result, curvature(reference, k.double())) < 2e-5


@pytest.mark.every_release
def test_batched_gradients_and_compiled_autograd():
    q, k, v, grad = inputs("float32", queries=11, keys=13)
    right = exact([q, k, v, grad])[0]
    q.requires_grad_()
    (both,) = torch.autograd.grad(unfused(q, k, v), q, torch.stack([grad, -grad]), is_grads_batched=True)
    assert error_of(both, torch.stack([right, -right])) < 2e-5
    torch._dynamo.reset()
    out, compiled = unfused(q, k, v), torch._dynamo.compiled_autograd
    with (getattr(compiled, "_enable", None) or compiled.enable)(torch.compile(backend="eager")):
        out.backward(grad)
    assert error_of(q.grad, right) < 2e-5


def test_cmpshim_tune_can_make_a_backward_pass():
    from cmpshim._problem import Problem
    from cmpshim._torch import _samples

    _samples.DEVICE = DEVICE
    before = Counter(counts("attention")["candidates"])
    _samples.run(Problem("attention f16 backward=1 q=30 kv=50 dim=16 heads=4 kv_heads=2 mask=causal"))
    assert any("backward" in name for name in Counter(counts("attention")["candidates"]) - before)
