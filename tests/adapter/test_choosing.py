"""Tuning against PyTorch's kernels, and when an override stays."""

import json
import math
import os
import pickle
import threading
from pathlib import Path
from unittest import mock

import pytest

from .checks import (
    DEVICE,
    ON_GPU,
    F,
    check,
    cmpshim,
    counts,
    error_of,
    left_to_pytorch,
    normal,
    on_our_kernels,
    stock,
    torch,
)

pytestmark = pytest.mark.every_release
SLOW_PYTORCH = {"EMULATED_CARD": "50hx", "EMULATED_VENDOR_US": "5000"}


def verdicts():
    tables = Path(os.environ["CMPSHIM_CACHE_DIR"]).glob("*-torch2.*.jsonl")
    return [json.loads(line) for table in tables for line in table.read_text().splitlines()]


def one_of_each(dtype):
    x, qkv = normal((2, 8, 12, 16), dtype), normal((1, 2, 40, 16), dtype)
    channels = normal((8,), dtype).abs() + 0.5
    return [
        ("attention", F.scaled_dot_product_attention, qkv, qkv.flip(2), qkv.flip(3), qkv[0, 0] @ qkv[0, 1].T > 0),
        ("attention", F.scaled_dot_product_attention, qkv[:, :, :1], *normal((2, 1, 2, 300, 16), dtype)),
        ("norm", F.layer_norm, x, (16,), x[0, 0, 0], x[0, 0, 1]),
        ("norm", F.rms_norm, x, (12, 16), None, 1e-5),
        ("norm", F.group_norm, x, 4, channels, channels),
        ("norm", F.batch_norm, x, channels, channels, channels),
        ("softmax", F.softmax, x, 3),
        ("softmax", F.softmax, x, 1),
        ("pointwise", F.mish, x),
        ("pointwise", torch.nn.Softsign(), x),
        ("pointwise", lambda x: F.elu(x.clone()[..., 8:], inplace=True), x),
        ("pointwise", lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic"), x),
        (
            "conv",
            lambda x, w: torch.ops.aten.slow_conv_dilated2d(x, w, [3, 3], None, [1, 1], [0, 0], [2, 2]),
            x,
            normal((4, 8, 3, 3), dtype),
        ),
    ]


@pytest.mark.process(assume_card="50hx", config="[[pin]]\nop = 'gemm'\nuse = 'vendor'", env=SLOW_PYTORCH)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_operation_is_tuned_against_pytorchs_kernel_and_runs_once(dtype):
    for op, function, *args in one_of_each(dtype):
        cmpshim.uninstall()
        cmpshim.install()
        before = counts(op)
        result = function(*args)
        verdict = next(verdict for verdict in reversed(verdicts()) if verdict["key"].startswith(op))
        assert counts(op)["tuned"] == before["tuned"] + 1
        assert len(verdict["us"]) > 1
        assert ON_GPU or (verdict["use"] != "vendor" and counts(op)["custom"] > before["custom"])
        with stock():
            assert error_of(result, function(*args).double()) < (3e-3 if dtype == "float16" else 2e-5)
    for eigh in (torch.linalg.eigh, torch.linalg.eigvalsh):
        eigh(normal((3, 6, 6), "float32").to(torch.complex128 if dtype == "float16" else torch.float32))
        assert len(verdicts()[-1]["us"]) == 2


@pytest.mark.process(mode="custom", assume_card="50hx", tune_budget=0, fresh=True)
def test_cmpshim_tune_can_make_each_call_again_from_its_key():
    from cmpshim._problem import Problem
    from cmpshim._torch import _samples

    _samples.DEVICE = DEVICE
    for _, function, *args in one_of_each("float16"):
        function(*args)
    torch.linalg.eigvalsh(normal((3, 6, 6), "float32"))
    made = cmpshim.report()["problems"]
    with torch.backends.cudnn.flags(enabled=False), torch.backends.mkldnn.flags(enabled=False):
        for entry in (entry for entry in made if not entry["key"].startswith("gemm")):
            _samples.run(Problem(f"{entry['key']} {entry['problem'].split(' ', 2)[2]}"))
    again = cmpshim.report()["problems"]
    assert [entry["key"] for entry in again] == [entry["key"] for entry in made]
    assert all(
        now["calls"] > then["calls"] for now, then in zip(again, made, strict=True) if not now["key"].startswith("gemm")
    )


@pytest.mark.process(mode="custom", assume_card="50hx")
@pytest.mark.parametrize("value", ["inf", "0"])
def test_data_that_is_not_finite_or_is_zero_gives_no_verdict(value):
    x = normal((1, 3, 50, 24), "float16") * (value == "inf")
    x[0, 2, 49, 23] = float(value)
    before = len(verdicts())
    with on_our_kernels("pointwise"), on_our_kernels("norm"), on_our_kernels("attention"):
        F.silu(x), F.layer_norm(x, (24,)), F.scaled_dot_product_attention(x, x, x)
    assert len(verdicts()) == before


@pytest.mark.process(fresh=True)
def test_on_a_healthy_card_overrides_remove_themselves_at_their_first_call():
    everything = set(cmpshim.overrides())
    for op, function, *args in one_of_each("float32"):
        function(*args)
        function(*args)
        assert (counts(op)["calls"], counts(op)["custom"]) == (1, 0)
    assert everything > set(cmpshim.overrides()) == {"_linalg_eigh", "_linalg_svd", "linalg_qr", "linalg_lstsq"}
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::layer_norm", "BackendSelect")
    assert verdicts() == []


@pytest.mark.only_on("emulator")
@pytest.mark.process(fresh=True, env={**SLOW_PYTORCH, "EMULATED_CARD": "40hx"})
def test_where_only_tensor_cores_are_throttled_attention_stays():
    q = normal((1, 1, 40, 16), "float16")
    F.silu(q)
    with on_our_kernels("attention"):
        F.scaled_dot_product_attention(q, q, q)
    assert "silu" not in cmpshim.overrides()
    assert "scaled_dot_product_attention" in cmpshim.overrides()


@pytest.mark.only_on("emulator")
@pytest.mark.process(
    fresh=True, env={**SLOW_PYTORCH, "EMULATED_VENDOR_US": "500"}, config="[[pin]]\nop = 'softmax'\nuse = 'custom'"
)
def test_a_win_that_is_smaller_than_the_host_time_is_none_and_the_override_goes():
    from cmpshim._torch import _adapter

    x = normal((8,), "float32")
    for override in _adapter.installed.members.values():
        override.cost = 1e-3
    with left_to_pytorch("pointwise"):
        for _ in range(60):
            assert error_of(F.silu(x), F.silu(x.double())) < 1e-6
    with on_our_kernels("softmax"):
        for _ in range(60):
            x.softmax(0)
    assert "silu" not in cmpshim.overrides()
    assert {"gelu", "_softmax"} <= set(cmpshim.overrides())
    assert counts("pointwise")["calls"] <= 52


@pytest.mark.only_on("emulator")
@pytest.mark.process(fresh=True, env=SLOW_PYTORCH)
def test_large_calls_pay_for_small_ones():
    x = normal((8,), "float32")
    from cmpshim._torch import _adapter

    _adapter.installed.members["silu"].cost = 1e-4
    for _ in range(400):
        F.silu(x), F.silu(x.double())
    assert "silu" in cmpshim.overrides()
    for _ in range(12000):
        F.silu(x.double())
    assert "silu" not in cmpshim.overrides()


@pytest.mark.process(fresh=True)
def test_torch_compile_keeps_its_gradients_after_a_removal():
    def loss(x):
        return F.scaled_dot_product_attention(x, x.cos(), F.layer_norm(x, (8,))).square().sum() + x.sum()

    compiled = torch.compile(loss, backend="aot_eager", dynamic=False)
    for length in (4, 5):
        x = normal((1, 2, length, 8), "float32").requires_grad_()
        exact = torch.autograd.grad(loss(x.double()), x)[0]
        assert error_of(torch.autograd.grad(compiled(x), x)[0], exact.double()) < 1e-5
        held = F.softsign
        with torch.no_grad():
            loss(F.softsign(x.detach()))
        assert not {"layer_norm", "scaled_dot_product_attention", "softsign"} & set(cmpshim.overrides())
        assert pickle.loads(pickle.dumps(held)) is held


@pytest.mark.only_on("emulator")
@pytest.mark.process(fresh=True, env=SLOW_PYTORCH)
def test_where_pytorchs_trial_finds_no_memory_our_kernel_runs_by_prediction():
    q = normal((1, 4, 256, 32), "bfloat16")
    override = cmpshim._torch._adapter.installed.members["scaled_dot_product_attention"]
    hook, override.cost = override.hook, 1e-6
    with mock.patch.object(hook, "original", side_effect=torch.OutOfMemoryError), on_our_kernels("attention"):
        F.scaled_dot_product_attention(q, q, q)
    assert verdicts() == []


@pytest.mark.process(fresh=True)
def test_the_dispatcher_is_not_changed_while_threads_take_turns():
    from cmpshim._torch import _override

    def registered():
        return torch._C._dispatch_has_kernel_for_dispatch_key("aten::layer_norm", "BackendSelect")

    x = normal((4, 8), "float32")
    _override.QUIET = math.inf
    F.silu(x.double())
    other = threading.Thread(target=F.layer_norm, args=(x, (8,)))
    other.start()
    other.join()
    assert registered()
    assert "layer_norm" not in cmpshim.overrides()
    _override.QUIET = 0
    assert error_of(F.layer_norm(x, (8,)), F.layer_norm(x.double(), (8,))) < 1e-5
    assert not registered()


@pytest.mark.process(
    mode="custom", assume_card="50hx", config="[[pin]]\nop = 'norm'\nn = { min = 100 }\nuse = 'vendor'"
)
def test_a_pin_sends_calls_to_pytorch():
    dtype = "float16"
    check("norm", F.layer_norm, normal((40, 64), dtype), (64,))
    with left_to_pytorch("norm"):
        F.layer_norm(normal((4, 128), dtype), (128,))
    assert counts("norm")["vendor_reasons"]["pin"] == 1


@pytest.mark.process(fresh=True, mode="custom", assume_card="50hx", log="off")
def test_no_memory_for_scratch_and_faults_in_the_adapter_leave_the_call_to_pytorch():
    from cmpshim._torch import _adapter, _override
    from cmpshim._torch.ops import norm

    q = normal((1, 1, 70, 16), "float32")
    exact = F.scaled_dot_product_attention(q.double(), q.double(), q.double())
    no_memory = type(_override.allocate)(lambda _context, _size, result: result.__setitem__(0, 0))
    _adapter.installed.backend.core.connect(b"2.0.0", _override.trial, no_memory)
    with left_to_pytorch("attention"):
        assert error_of(F.scaled_dot_product_attention(q, q, q), exact) < 1e-5

    warnings = []
    _override.warn, norm.LAYOUT.pack = warnings.append, None
    for _ in range(2):
        assert error_of(F.layer_norm(q, (16,)), F.layer_norm(q.double(), (16,))) < 1e-5
    assert warnings == ["PyTorch keeps its own layer_norm: TypeError: 'NoneType' object is not callable"]


@pytest.mark.process(assume_card="50hx", env=SLOW_PYTORCH, fresh=True)
def test_a_norm_whose_squares_overflow_fixes_no_choice():
    x = normal((64 if ON_GPU else 4, 4096), "float32")
    F.layer_norm((x * 1e18).bfloat16(), (4096,))
    assert verdicts() == []
    F.layer_norm(x.bfloat16(), (4096,))
    assert "bf16_norm_rows" in verdicts()[0]["us"]


@pytest.mark.only_on("gpu")
@pytest.mark.process(mode="custom", assume_card="50hx", fresh=True)
@pytest.mark.parametrize("after_a_neighbour", [False, True])
def test_attention_that_met_huge_masked_keys_first_takes_half2_for_clean_data(after_a_neighbour):
    q, k, v = normal((3, 1, 16, 2048, 64), "bfloat16")
    mask = (torch.arange(2048, device=DEVICE) % 8 != 0).expand(2048, 2048)
    if after_a_neighbour:
        F.scaled_dot_product_attention(q[:, :8], k[:, :8], v[:, :8], mask)
    stored = len(verdicts())
    F.scaled_dot_product_attention(q, k.masked_fill(~mask[0, :, None], 1e10), v, mask)
    assert len(verdicts()) == stored
    with on_our_kernels("attention", "half2"):
        F.scaled_dot_product_attention(q, k, v, mask)
    assert "half2" in verdicts()[stored]["use"]


@pytest.mark.process(mode="custom", assume_card="50hx")
def test_a_call_that_is_too_short_to_gain_from_half2_is_exact():
    q = normal((1, 2, 8, 16), "float16")
    with on_our_kernels("attention"):
        F.scaled_dot_product_attention(q, q, q)
    problem = cmpshim.report()["problems"][-1]
    assert "q=8 kv=8" in problem["problem"]
    assert problem["use"] in problem["us"]
    assert not any("half2" in name for name in problem["us"])


@pytest.mark.only_on("gpu")
@pytest.mark.process(mode="custom", assume_card="50hx", fresh=True)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_program_that_forbids_sums_in_reduced_precision_gets_exact(dtype):
    x, bias = normal((1024, 1024), dtype), normal((1024,), dtype)
    for allowed, name in ((True, "half2"), (False, "split"), (True, "half2")):
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = allowed
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = allowed
        with on_our_kernels("gemm", name):
            x @ x, F.linear(x, x, bias)
