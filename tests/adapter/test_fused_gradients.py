"""Attention with gradients, through PyTorch's autograd for its fused back ends.

A CPU has none, so there the tests register stand-ins that follow the same conventions.
"""

import contextlib
import math
from unittest import mock

import pytest

from .checks import ON_GPU, cmpshim, counts, error_of, layout_of, normal, on_our_kernels, stock, torch
from .test_gradients import check, exact, gradients, inputs, reasons_during

pytestmark = pytest.mark.every_release
BACK_ENDS = ["flash", "efficient", "cudnn"]


def operator(name, suffix=""):
    return getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention{suffix}").default


def named(op, args, kwargs):
    given = dict(zip((argument.name.rstrip("_") for argument in op._schema.arguments), args, strict=False))
    return {"attn_bias": None, "is_causal": False, "scale": None} | given | kwargs


def scores_of(call):
    scale = call["scale"] or call["query"].shape[-1] ** -0.5
    scores = scale * call["query"].double() @ call["key"].double().mT
    scores += 0 if call["attn_bias"] is None else call["attn_bias"]
    return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1) & call["is_causal"], -math.inf), scale


def like_meta(op, args, kwargs):
    results = op(*(x.to("meta") if isinstance(x, torch.Tensor) else x for x in args), **kwargs)
    return [torch.empty_like(x, device="cpu") if isinstance(x, torch.Tensor) else x for x in results]


def stand_in_forward(op, *args, **kwargs):
    call, results = named(op, args, kwargs), like_meta(op, args, kwargs)
    scores, _ = scores_of(call)
    log_sums = scores.logsumexp(-1).nan_to_num(neginf=0)
    results[0].copy_((scores - log_sums[..., None]).exp() @ call["value"].double())
    results[1].fill_(math.inf).flatten(2)[..., : scores.shape[2]] = log_sums
    return tuple(results)


def exact_backward(call):
    scores, scale = scores_of(call)
    log_sums, grad = call["logsumexp"].flatten(2), call["grad_out"].double()
    assert (log_sums[..., scores.shape[2] :] == math.inf).all()
    weights = (scores - log_sums[..., : scores.shape[2], None]).exp()
    slopes = weights * (grad @ call["value"].double().mT - (grad * call["out"]).sum(-1, keepdim=True))
    return scale * slopes @ call["key"].double(), scale * slopes.mT @ call["query"].double(), weights.mT @ grad, slopes


def stand_in_backward(op, *args, **kwargs):
    found, results = exact_backward(named(op, args, kwargs)), like_meta(op, args, kwargs)
    return tuple(None if result is None else result.copy_(x) for result, x in zip(results, found, strict=False))


@contextlib.contextmanager
def fused(name):
    """Gives attention by that back end."""

    def attention(q, k, v, attn_mask=None, is_causal=False, dropout_p=0.0, scale=None):
        bias = attn_mask if attn_mask is None else attn_mask.expand(*q.shape[:3], k.shape[2])
        return operator(name)(q, k, v, *(() if name == "flash" else (bias, True)), dropout_p, is_causal, scale=scale)[0]

    if ON_GPU:
        yield attention
        return
    from cmpshim._torch.ops import attention_back_ends

    library = torch.library.Library("aten", "IMPL")
    with stock():
        for op, kernel in [(operator(name), stand_in_forward), (operator(name, "_backward"), stand_in_backward)]:
            library.impl(op, lambda *args, op=op, kernel=kernel, **kwargs: kernel(op, *args, **kwargs), "CPU")
    try:
        with mock.patch.dict(attention_back_ends.CAN_USE, dict.fromkeys(attention_back_ends.CAN_USE, lambda _: True)):
            yield attention
    finally:
        with stock():
            library._destroy()


def tensors_and_options(name):
    tensors = inputs("float16", queries=72, keys=72, dim=32)
    bias = normal((72, 72), "float16")
    bias[5] = -math.inf if name == "efficient" else 0
    return tensors, [{"is_causal": True, "scale": 0.2}, {} if name == "flash" else {"attn_mask": bias}]


@pytest.mark.parametrize("name", BACK_ENDS)
@pytest.mark.parametrize("family", ["backward_half2"])
def test_both_passes_run_on_our_kernels_and_give_pytorchs_layouts(family, name):
    tensors, each_options = tensors_and_options(name)
    with fused(name) as attention:
        for options in each_options:
            results = check(family, tensors, attention, **options)
            with stock():
                theirs = gradients(attention, *tensors, **options)
            assert list(map(layout_of, results)) == list(map(layout_of, theirs))


@pytest.mark.parametrize("name", BACK_ENDS)
@pytest.mark.parametrize("pytorchs", ["", "_backward"])
def test_either_pass_goes_with_pytorchs_other(name, pytorchs):
    tensors, each_options = tensors_and_options(name)
    with fused(name) as attention:
        for options in each_options:
            override = cmpshim._torch._adapter.installed.members[f"_scaled_dot_product_{name}_attention{pytorchs}"]
            before = counts("attention")["custom"]
            with mock.patch.object(override, "run", lambda plan, keys, args, kwargs: (0, None, args)):
                results = gradients(attention, *tensors, **options)
            assert counts("attention")["custom"] == before + 1
            assert max(map(error_of, results, exact(tensors, **options))) < 3e-3


def errors_of_the_last_half(family, q, k, v, grad, is_causal=False):
    """Of the keys, as ring attention passes them: with the output and log-sum-exp of the whole."""
    backward, keys = operator("flash", "_backward"), k.shape[2] // 2
    with fused("flash"):
        with stock():
            forward = operator("flash")(q, k, v)
            args = grad, q, k[:, :, keys:], v[:, :, keys:], *forward[:5], keys, 0.0, is_causal, *forward[6:8]
            right = exact_backward(named(backward, args, {}))
        with on_our_kernels("attention", family):
            return list(map(error_of, backward(*args), right))


each_way_with_a_part = pytest.mark.parametrize(
    ("family", "keys"),
    [("backward_half2_cross", 72), ("backward_half2", 40), ("backward_half2", 136), ("backward_split", 40)],
)


@pytest.mark.parametrize(("deviation", "offset"), [(1, 0), (3, 0), (1, 3)])
@each_way_with_a_part
def test_a_part_of_the_keys_gives_its_part_of_the_gradients(family, keys, deviation, offset):
    q, k, v, grad = inputs("float16", queries=72, keys=2 * keys, dim=32, deviation=deviation)
    k, v = k + normal((32,), "float16") * offset, v + normal((32,), "float16") * offset
    assert max(errors_of_the_last_half(family, q, k, v, grad)) < 1e-3


@each_way_with_a_part
def test_so_does_one_whose_scores_are_above_a_thousand(family, keys):
    q, k, v, grad = inputs("float16", queries=72, keys=2 * keys, dim=64)
    q[..., 0] = k[..., 0] = 96
    assert max(errors_of_the_last_half(family, q, k, v, grad)) < 3e-3


@pytest.mark.parametrize("family", ["backward_half2_cross"])
def test_so_does_one_whose_centre_overflows_half2(family):
    q, k, v, grad = inputs("float16", queries=64, keys=144, dim=64, deviation=0.5)
    k[:, :, :72] += 0.25
    # Its gradients are far too small for fp16, so each must be 0.
    assert errors_of_the_last_half(family, q / 50 + 32, k + 64, v, grad) == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("lead", [0, 28])
@pytest.mark.parametrize("family", ["backward_half2"])
def test_so_does_a_causal_part_in_bf16_however_little_weight_it_has(family, lead):
    q, k, v, grad = inputs("bfloat16", queries=136, keys=272, dim=64)
    k += normal((64,), "bfloat16", 3)
    q[..., 0], k[..., :136, 0], k[..., 136:, 0] = 8, lead, 0
    assert max(errors_of_the_last_half(family, q, k, v, grad, is_causal=True)) < 3e-3


@pytest.mark.parametrize("name", BACK_ENDS)
def test_a_compiled_graphs_passes_run_on_our_kernels(name):
    tensors, (options, _) = tensors_and_options(name)
    torch._dynamo.reset()
    with fused(name) as attention:
        op, unused = operator(name), () if name == "flash" else (None, True)
        compiled = torch.compile(
            lambda q, k, v: op(q, k, v, *unused, 0.0, True, scale=0.2)[0], backend="aot_eager", fullgraph=True
        )
        before = counts("attention")["custom"]
        with on_our_kernels("attention"):
            results = gradients(compiled, *tensors)
        assert counts("attention")["custom"] == before + 2
        assert all(map(torch.equal, results, gradients(attention, *tensors, **options)))


def test_dropout_and_the_gradient_of_a_bias_are_pytorchs():
    tensors, (_, options) = tensors_and_options("efficient")
    with fused("efficient") as attention:
        assert reasons_during(lambda: gradients(attention, *tensors, dropout_p=0.5))[1] == {"dropout": 2}
        bias = options["attn_mask"].requires_grad_()
        assert reasons_during(lambda: attention(*tensors[:3], bias).backward(tensors[3]))[1] == {"unknown_call": 1}
    assert bias.grad.any()


@pytest.mark.parametrize("under_a_mode", [False, True])
def test_the_front_leaves_a_call_to_the_back_end_that_pytorch_chooses(under_a_mode):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from cmpshim._torch.ops.attention import EFFICIENT, Arguments

    tensors, _ = tensors_and_options("efficient")
    with fused("efficient") as attention, contextlib.ExitStack() as stack:
        if ON_GPU:
            stack.enter_context(sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION))
        else:
            hook = cmpshim._torch._adapter.installed.members["scaled_dot_product_attention"].hook
            stack.enter_context(mock.patch.object(Arguments, "back_end", return_value=EFFICIENT))
            stack.enter_context(mock.patch.object(hook, "original", lambda _, *qkv: attention(*qkv)))
        if under_a_mode:
            stack.enter_context(FlopCounterMode(display=False))
        before = counts("attention")["calls"]
        with on_our_kernels("attention"):
            out = torch.nn.functional.scaled_dot_product_attention(tensors[0].requires_grad_(), *tensors[1:3])
            out.backward(tensors[3])
        assert "Efficient" in out.grad_fn.name()
        assert counts("attention")["calls"] == before + 2


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("name", BACK_ENDS)
def test_what_autograd_saves_is_like_pytorchs_so_that_checkpointing_accepts_either(name):
    def saved(attention):
        seen = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: seen.append((x.shape, x.dtype, x.device)), lambda x: x):
            attention(q.requires_grad_(), k, v)
        return seen

    (q, k, v, _), _ = tensors_and_options(name)
    with fused(name) as attention:
        with on_our_kernels("attention"):
            ours = saved(attention)
        with stock():
            assert ours == saved(attention)
