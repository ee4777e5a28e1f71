"""torch.compile never sees the adapter's own Python, and its graphs stay on our kernels."""

from unittest import mock

import pytest

from .checks import DEVICE, ON_GPU, F, cmpshim, counts, error_of, layout_of, normal, on_our_kernels, stock, torch
from .test_attention import check_only_these_rows_are_exact, reference, with_doubtful_rows

pytestmark = pytest.mark.every_release
on_the_gpu = pytest.mark.only_on("gpu")
BACK_ENDS = ["flash", "efficient", "cudnn"]


def test_a_loop_with_a_graph_break_around_a_norm():
    def loop(x):
        for _ in range(2):
            x = F.layer_norm(x, (8,))
            if x.isnan().any():
                break
        return x

    torch._dynamo.reset()
    x = normal((4, 8), "float32").requires_grad_()
    result = torch.compile(loop, backend="inductor" if ON_GPU else "aot_eager")(x)
    assert error_of(result.detach(), loop(x.double()).detach()) < 1e-5


@pytest.mark.process(mode="custom", assume_card="50hx")
def test_dynamo_is_handed_no_frame_of_ours():
    """Stock's frames are all that it may see, whether a call runs, is tuned, or is left to PyTorch."""
    from torch._dynamo import convert_frame

    def loop(x):
        for _ in range(1):
            y = F.softsign(F.silu(F.layer_norm(x, (8,)))).softmax(-1)
            y = F.scaled_dot_product_attention(y, y, y) + F.silu(x.double()).float()
            torch._dynamo.graph_break()
        return y

    def frames():
        seen, handle = [], convert_frame.CatchErrorsWrapper.__call__

        def note(self, frame, *args):
            seen.append(frame.f_code.co_filename)
            return handle(self, frame, *args)

        torch._dynamo.reset()
        with mock.patch.object(convert_frame.CatchErrorsWrapper, "__call__", note), torch.no_grad():
            torch.compile(loop, backend="eager")(normal((1, 2, 40, 8), "float32"))
        return seen

    with on_our_kernels("norm"):
        seen = frames()
    assert __file__ in seen
    assert [name for name in seen if name.startswith(cmpshim.__path__[0])] == []


@on_the_gpu
@pytest.mark.parametrize("name", ["silu", "softsign"])
def test_results_of_an_eager_frame_are_not_a_cuda_graphs_to_overwrite(name):
    def loop(x):
        for _ in range(1):
            x = getattr(F, name)(x)
            torch._dynamo.graph_break()
        return x

    torch._dynamo.reset()
    compiled = torch.compile(loop, mode="reduce-overhead")
    with torch.no_grad(), on_our_kernels("pointwise"):
        kept = [compiled(torch.full((8,), float(value), device=DEVICE)) for value in range(1, 7)]
    expected = {
        "silu": [0.7311, 1.7616, 2.8577, 3.9281, 4.9665, 5.9852],
        "softsign": [n / (n + 1) for n in range(1, 7)],
    }
    assert [float(x[0]) for x in kept] == pytest.approx(expected[name], abs=1e-4)


@on_the_gpu
@pytest.mark.process(mode="custom", assume_card="50hx", fresh=True)
@pytest.mark.parametrize("name", ["Whisper", "Bart", "Wav2Vec2"])
def test_a_compiled_training_step_of_a_real_model(name):
    import transformers

    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_layers": 2, "decoder_layers": 2}
    sizes = {"d_model": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "dropout": 0.0, **heads}
    tokens = torch.arange(4, 20, device=DEVICE)[None]
    options, inputs = {
        "Whisper": (sizes, {"input_features": normal((1, 80, 3000), "float32"), "decoder_input_ids": tokens}),
        "Bart": (sizes, {"input_ids": tokens}),
        "Wav2Vec2": (
            {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "mask_time_prob": 0.0}
            | dict.fromkeys(("hidden_dropout", "activation_dropout", "attention_dropout", "layerdrop"), 0.0),
            {"input_values": normal((1, 8000), "float32")},
        ),
    }[name]
    model = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**options)).to(DEVICE).train()

    def gradients(step):
        model.zero_grad()
        step(**inputs).last_hidden_state.sin().sum().backward()
        return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])

    ours = gradients(torch.compile(model, backend="aot_eager"))
    with stock():
        assert error_of(ours, gradients(model).double()) < 1e-3


def back_end(name):
    """PyTorch's operation. A CPU has none, so there the override stands before a hook that must not be called."""
    full_name = f"_scaled_dot_product_{name}_attention"
    if ON_GPU:
        return getattr(torch.ops.aten, full_name).default
    from cmpshim._torch import _adapter, _override
    from cmpshim._torch.ops import attention_back_ends

    operation = next(known for known in attention_back_ends.OPERATIONS if known.name == full_name)
    hook = mock.Mock(sees_gradients=False, original=mock.Mock(return_value="PyTorch's"))
    override = _override.BackEndOverride(operation, hook, _adapter.installed)
    attention_back_ends.CAN_USE.update(dict.fromkeys(attention_back_ends.CAN_USE, lambda _: True))
    return lambda *args, **kwargs: override(torch._C._dispatch_keys(args[0]), *args, **kwargs)


def qkv(dtype, queries=70, keys=70):
    """Heads lie side by side, as after a projection. The keys share an offset, which half2 takes off."""
    shapes = (queries, 0), (keys, 3), (keys, 0)
    return [normal((2, rows, 3, 32), dtype, mean=mean).transpose(1, 2) for rows, mean in shapes]


@pytest.mark.parametrize("name", BACK_ENDS)
@pytest.mark.parametrize("causal", [False, True])
def test_a_back_ends_own_operation_gives_what_a_compiled_graph_expects(name, causal):
    inputs = qkv("float16")
    arguments = *inputs, *(() if name == "flash" else (None, False)), 0.0, causal
    with on_our_kernels("attention"):
        ours = back_end(name)(*arguments, scale=0.2)
    assert error_of(ours[0], reference(*inputs, is_causal=causal, scale=0.2)) < 3e-3
    with stock():
        operation = getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention").default
        theirs = operation(*(x if ON_GPU or not isinstance(x, torch.Tensor) else x.to("meta") for x in arguments))
    assert len(ours) == len(theirs)
    assert layout_of(ours[0]) == layout_of(theirs[0])


@pytest.mark.parametrize("name", ["efficient", "cudnn"])
def test_a_back_end_takes_a_bias(name):
    inputs, bias = qkv("bfloat16", keys=72), normal((70, 72), "bfloat16").expand(2, 3, 70, 72)
    with on_our_kernels("attention"):
        assert error_of(back_end(name)(*inputs, bias, False)[0], reference(*inputs, bias)) < 6e-3


@pytest.mark.parametrize("family", ["half2", "split", "ffma", "few", "few_ranges"])
@pytest.mark.parametrize("keys", [30, 1500])
def test_flash_attention_gives_each_rows_log_sum_exp(family, keys):
    q, k, v = qkv("float16", 30, keys if family != "few_ranges" else keys + 300)
    causal = k.shape[2] == 30
    with on_our_kernels("attention", f"attention_{family}"):
        log_sums = back_end("flash")(q, k, v, 0.0, causal, scale=-0.15)[1]
    scores = -0.15 * q.double() @ k.double().mT
    scores = scores.masked_fill(causal & torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    assert (log_sums - scores.logsumexp(-1)).abs().max() < (3e-3 if family == "half2" else 1e-5)


@pytest.mark.parametrize("deviation", [1, 2, 40])
@pytest.mark.parametrize("family", ["half2_cross"])
def test_the_log_sum_exp_over_a_prompt_includes_what_its_keys_share(family, deviation):
    q, k, v = qkv("float16", 30, 77)
    q, k = q * deviation, (k + normal(k.shape[-1:], "float16", 3)) * deviation
    with on_our_kernels("attention", f"attention_{family}"):
        log_sums = back_end("flash")(q, k, v, scale=0.125)[1]
    exact = (q.double() @ k.double().mT / 8).logsumexp(-1)
    assert ((log_sums - exact).abs() < 5e-3 + 1e-6 * exact.abs().max()).all()


@pytest.mark.parametrize("family", ["half2"])
def test_a_row_that_is_computed_again_has_an_exact_log_sum_exp(family):
    rows, (q, k, v) = [450, 530], with_doubtful_rows([450, 530])
    with on_our_kernels("attention", f"attention_{family}"):
        out, log_sums, *_ = back_end("flash")(q, k, v)
    check_only_these_rows_are_exact(rows, out, reference(q, k, v))
    errors = (log_sums - (q.double() @ k.double().mT / 8).logsumexp(-1)).abs()
    assert errors[..., rows].max() < 1e-4
    assert errors.max() < 3e-3


def test_what_a_back_end_does_otherwise_than_we_is_pytorchs():
    q, k, v = qkv("float16", 40, 70)
    calls = [
        ("flash", (q, k, v, 0.0, True)),  # its causal mask ends at the last key
        ("flash", (q, k, v, 0.5)),
        ("efficient", (q, k, v, None, True, 0.5)),
        ("cudnn", (q, k, v, None, True, 0.5)),
    ]
    before = counts("attention")
    for name, arguments in calls:
        back_end(name)(*arguments)
    assert counts("attention")["custom"] == before["custom"]
    assert counts("attention")["vendor"] == before["vendor"] + len(calls)


@on_the_gpu
def test_a_call_that_is_left_to_pytorch_is_not_offered_again_by_its_back_end():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, k, v = qkv("float16")
    before = counts("attention")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        F.scaled_dot_product_attention(q.requires_grad_(), k, v, dropout_p=0.5)
    assert (counts("attention")["calls"], counts("attention")["custom"]) == (before["calls"] + 1, before["custom"])


@on_the_gpu
@pytest.mark.parametrize("name", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_graphs_attention_and_one_row_products_stay_on_our_kernels(name, mode):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def block(q, k, v, vector, weight, bias):
        modulation = F.linear(F.silu(vector), weight, bias)
        with sdpa_kernel(getattr(SDPBackend, name)):
            return F.scaled_dot_product_attention(q, k, v) + modulation[:, :32]

    torch._dynamo.reset()
    inputs = *qkv("float16", 256, 256), *(normal(shape, "float16", 0.05) for shape in ((1, 512), (1024, 512), (1024,)))
    compiled = torch.compile(block, mode=mode, fullgraph=True)
    with torch.inference_mode(), on_our_kernels("attention"), on_our_kernels("gemm"):
        results = [compiled(*inputs).clone() for _ in range(3)]
    q, k, v, vector, weight, bias = (x.double() for x in inputs)
    exact = reference(q, k, v) + F.linear(F.silu(vector), weight, bias)[:, :32]
    assert max(error_of(result, exact) for result in results) < 3e-3


@on_the_gpu
def test_compiled_training_stays_on_our_kernels():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def loss(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True).float().square().sum()

    torch._dynamo.reset()
    inputs = [x.requires_grad_() for x in qkv("float16", 512, 512)]
    with on_our_kernels("attention"):
        gradients = torch.autograd.grad(torch.compile(loss, backend="aot_eager")(*inputs), inputs)
    exact = torch.autograd.grad(reference(*inputs, is_causal=True).square().sum(), inputs)
    with stock():
        usual = torch.autograd.grad(loss(*inputs), inputs)
    for ours, theirs, right in zip(gradients, usual, exact, strict=True):
        assert error_of(ours, right.double()) < 2 * error_of(theirs, right.double()) + 3e-3
