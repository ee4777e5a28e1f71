"""The hooks on ggml, against a stand-in for its CUDA back end. Our kernels run on the emulator."""

import functools
import json
from collections import Counter

import pytest

from cli.conftest import Command
from rewriting.driver import answer_self_tests, stand_in_driver
from test_emulated_calls import emulated  # noqa: F401 - a fixture
from test_preload import CLIENTS, compile_c, linked_to

pytestmark = pytest.mark.xdist_group("ggml")

#: docs/precision.md's typical bounds for fp16
PRODUCT_BOUND, ATTENTION_BOUND = 1.5e-3, 3e-3
PARTS = "products", "attention"
SMALL = "product(20, 70, 96), attention(9, 40)"


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ggml")
    options = ["-shared", "-lstdc++", "-Wl,--no-as-needed", *linked_to(stand_in_driver(folder))]
    return functools.cache(lambda *more: compile_c(folder / f"{hash(more)}.so", "stand_in_ggml.cpp", *options, *more))


@pytest.fixture
def ggml(emulated, versions, tmp_path, monkeypatch):  # noqa: F811
    def run(calls, *version, cards=("50hx",), **settings):
        answer_self_tests(tmp_path, cards)
        monkeypatch.setenv("CHIPS", ",".join(["75"] * len(cards)))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        done = emulated(
            *(CLIENTS / "ggml_calls.py", versions(*version), tmp_path / "libcmpshim_core.so", f"[{calls}]"),
            cards=",".join(cards).replace("healthy", ""),
            **{"rewrite": "auto", "config": "[[pin]]\nuse = 'custom'", "mode": "frozen", **settings},
        )
        assert done.warnings == []
        done.values = [value for value in json.loads(done.stdout) if value is not None]
        parts = (done.report and done.report["ggml"]) or {}
        done.left = {name: part["vendor_reasons"] for name, part in parts.items() if part["vendor_reasons"]}
        return done

    return run


def are_right(values, bound):
    return [value != "stock" and value["error"] < bound for value in values] == [True] * len(values)


@pytest.mark.parametrize("version", [(), ("-DFUSION",), ("-DLONG_NAMES",), ("-O2", "-Wl,-z,now,-z,relro")])
def test_each_known_version_gets_our_kernels(ggml, version):
    run = ggml(f"{SMALL}, real_sum()", *version)
    assert are_right(run.values[:1], PRODUCT_BOUND)
    assert are_right(run.values[1:2], ATTENTION_BOUND)
    assert run.values[2] == 1
    assert run.report["ggml"] == {part: {"known": True, "custom": 1, "vendor_reasons": {}} for part in PARTS}
    assert [run.report["ops"][op]["custom"] for op in ("gemm", "attention")] == [1, 1]


def test_an_unknown_signature_runs_as_stock_and_the_summary_says_so(ggml, tmp_path):
    run = ggml(SMALL, "-DOTHER_PRODUCT")
    assert [value == "stock" for value in run.values] == [True, False]
    (tmp_path / "saved.json").write_text(json.dumps(run.report))
    summary = Command(tmp_path)("run", "--", "cp", "saved.json", "new.json", CMPSHIM_REPORT=str(tmp_path / "new.json"))
    assert summary.stderr.splitlines()[:2] == [
        "cmpshim: ggml's products: this version is unknown, so its kernels are only rewritten",
        "cmpshim: ggml's attention: 1 of 1 on our kernels",
    ]


@pytest.mark.parametrize("version", ["-DOTHER_TENSOR", "-Wl,-Bsymbolic"])
def test_another_layout_or_direct_calls_make_all_of_it_unknown(ggml, version):
    run = ggml(f"{SMALL}, load_a_kernel()", version)
    assert run.values == ["stock", "stock"]
    assert [part["known"] for part in run.report["ggml"].values()] == [False, False]


def test_another_kind_of_pool_is_not_used(ggml):
    assert ggml(SMALL, "-DOTHER_POOL").left == {part: {"unsupported": 1} for part in PARTS}


@pytest.mark.parametrize("settings", [{"rewrite": "off"}, {"mode": "vendor"}, {"cards": ["healthy"]}])
def test_what_leaves_ggml_alone(ggml, settings):
    run = ggml(SMALL, **settings)
    assert (run.values, run.report) == (["stock", "stock"], None)


def test_a_healthy_card_is_left_alone_beside_a_throttled_one(ggml):
    run = ggml(f"{SMALL}, on(1), {SMALL}, on(0), {SMALL}", cards=["healthy", "50hx"])
    assert [value == "stock" for value in run.values] == [True, True, False, False, True, True]
    assert [device["device"] for device in run.report["devices"]] == [1]


@pytest.mark.parametrize(("op", "part"), [("gemm", "products"), ("attention", "attention")])
def test_a_pin_turns_one_part_off(ggml, op, part):
    run = ggml(SMALL, config=f"[[pin]]\nop = '{op}'\nuse = 'vendor'\n[[pin]]\nuse = 'custom'")
    assert [value == "stock" for value in run.values] == [op == "gemm", op != "gemm"]
    assert run.left == {part: {"pin": 1}}


def test_ollamas_measuring_sees_only_stock_and_can_throw_through_the_hook(ggml):
    run = ggml(f"measuring(True), {SMALL}, free(), measuring(False), {SMALL}")
    assert run.values[:3] == ["stock", "stock", 4096]
    assert are_right(run.values[3:], ATTENTION_BOUND)


def test_tokens_and_outputs_beyond_the_range_of_fp16_stay_accurate(ggml):
    run = ggml("product(24, 70, 256, sizes=[1, 1e5, 1e30, 1e-7, 1e-30, 0, np.inf, np.nan])")
    assert are_right(run.values, PRODUCT_BOUND)


def test_products_of_every_layout(ggml):
    run = ggml("product(1, 130, 160), product(9, 65, 4096), product(7, 67, 96, batch=3, gap=5)")
    assert are_right(run.values, PRODUCT_BOUND)


def test_a_large_product_goes_in_pieces_within_scratch_mb(ggml):
    run = ggml("product(300, 300, 1120), free()", scratch_mb=1)
    assert are_right(run.values[:1], PRODUCT_BOUND)
    assert run.values[0]["conversions"] == run.gemm["custom"] > 3
    assert run.values[1] >= 4095


def test_both_parts_are_tuned_among_our_kernels(ggml, shim):
    run = ggml(f"{SMALL}, {SMALL}", config="", mode="custom")
    assert are_right(run.values, ATTENTION_BOUND)
    assert [run.report["ops"][op]["tuned"] for op in ("gemm", "attention")] == [1, 1]
    assert [line["key"].endswith("among=custom") for line in shim.verdicts()] == [True, True]


def test_experts_and_products_that_we_do_not_know_stay_with_ggml(ggml):
    options = ["experts=True", "fusion=1", "kind=MXFP4", "matrices=2, batch=2"]
    run = ggml(", ".join(f"product(20, 64, 64, {option})" for option in options), "-DFUSION")
    assert (run.values, run.left) == (["stock"] * 4, {"products": {"experts": 1, "unsupported": 3}})


def test_a_gated_layer_is_unfused_only_where_we_will_take_its_products(ggml):
    layers = "ggml.fuses(14336, *sizes) % 256 for sizes in [(512, 1), (16, 1), (512, 64)]"
    assert ggml(layers, "-DFUSION", config="").values == [0, 1, 1]
    assert ggml(layers, "-DFUSION", config="[[pin]]\nuse = 'vendor'").values == [1, 1, 1]


def test_a_gated_layer_stays_fused_while_memory_is_short(ggml):
    steps = "product(1, 32, 32), free(0), product(512, 4096, 4096, is_real=False), ggml.fuses(14336, 512, 1) % 256"
    assert ggml(steps, "-DFUSION", config="").values[-1] == 1


def test_a_pin_for_the_vendor_is_matched_against_the_whole_call_and_not_its_pieces(ggml):
    config = "[[pin]]\nm = { max = 64 }\nuse = 'vendor'\n[[pin]]\nuse = 'custom'"
    assert are_right(ggml("product(300, 300, 1120)", scratch_mb=1, config=config).values, PRODUCT_BOUND)


def test_a_capture_gets_our_kernels_with_their_scratch_but_no_tuning(ggml):
    run = ggml("os.putenv('EMULATED_CAPTURE', '1'), product(20, 70, 96), attention(70, 90)", config="", mode="custom")
    assert are_right(run.values, ATTENTION_BOUND)
    assert [run.report["ops"][op]["tuned"] for op in ("gemm", "attention")] == [0, 0]
    assert not any("few" in name for name in run.report["ops"]["attention"]["candidates"])


def test_the_child_of_a_fork_reports_its_own_calls(ggml):
    report = ggml(f"go_on_in_a_child(), {SMALL}").report["ggml"]
    assert [(part["known"], part["custom"]) for part in report.values()] == [(True, 1)] * 2


def test_attention_of_every_layout(ggml):
    calls = ["1, 300, group=4", "70, 90, 1, 3, 80", "5, 50, sequences=2", "40, 33, masked=False", "3, 50, quantise='k'"]
    calls += ["40, 50, quantise='kv', sequences=2", "9, 40, dim=192, value_dim=128", "5, 50, sequences=3, masks=1"]
    run = ggml(", ".join(f"attention({call})" for call in calls))
    assert are_right(run.values, ATTENTION_BOUND)


def test_scores_that_would_overflow_fp16_are_right(ggml):
    assert are_right(ggml("attention(40, 70, size=1000)").values, ATTENTION_BOUND)


def test_a_long_quantised_cache_goes_some_heads_and_keys_at_a_time(ggml):
    run = ggml("attention(1, 33000, 3, 1, 32, quantise='kv')", scratch_mb=10)
    assert are_right(run.values, ATTENTION_BOUND)
    assert (run.report["ops"]["attention"]["custom"], run.values[0]["conversions"]) == (2, 8)


def test_attention_that_we_do_not_know_stays_with_ggml(ggml):
    options = ["options=[8]", "options=[0, 50]", "options=[0, 0, 0, 1]", "extra_inputs=1", "dim=1088"]
    run = ggml(", ".join(f"attention(9, 40, {option})" for option in options))
    assert (run.values, run.left) == (["stock"] * 5, {"attention": {"unsupported": 5}})


def test_a_single_token_goes_to_ggmls_vector_kernel_only_where_that_can_run_it(ggml):
    calls = ["1, 256, 8, 4, 128", "1, 512, 8, 3, 64, sequences=2", "1, 256, 2, 4, 256", "1, 255, 8, 4, 128"]
    calls += ["2, 256, 8, 2, 128", "1, 256, 8, 4, 128, value_dim=64", "1, 256, 8, 4, 128, quantise='v'"]
    calls += ["1, 256, 8, 4, 128, extra_inputs=1"]
    run = ggml(", ".join(f"attention({call}, is_real=False)" for call in calls), config="")
    assert run.values == ["vectors of 128", "vectors of 64", *["stock"] * 6]
    assert run.left["attention"]["vector_kernel"] == 2


def test_an_old_vector_kernel_that_can_overflow_is_not_used(ggml):
    assert ggml("attention(1, 256, 8, 4, 128, is_real=False)", "-DFP16_VECTORS", config="").values == ["stock"]


@pytest.mark.parametrize(
    ("card", "config", "room", "kernel"),
    [
        *((card, "", 4096, "vectors of 128") for card in ("40hx", "50hx", "70hx")),
        ("90hx", "", 4096, "stock"),
        ("50hx", "[[pin]]\nop = 'attention'\nuse = 'vendor'", 4096, "stock"),
        ("50hx", "", 0, "stock"),
    ],
)
def test_the_vector_kernel_must_pay_be_allowed_and_have_room(ggml, card, config, room, kernel):
    calls = f"product(1, 32, 32), free({room}), attention(1, 16384, 8, 4, 128, is_real=False)"
    assert ggml(calls, config=config, assume_card=card).values[-1] == kernel


LARGE = {
    "few tokens": "product(9, 14336, 4096",
    "prompt": "product(512, 14336, 4096",
    "prompt's attention": "attention(512, 4096, 8, 4, 128",
    "heads of 72": "attention(4096, 4096, 16, 1, 72, masked=False",
    "short context": "attention(1, 256, 8, 4, 128",
    "long context": "attention(1, 16384, 8, 4, 128",
    "no grouped queries": "attention(1, 16384, 32, 1, 128",
    "quantised cache": "attention(1, 16384, 8, 4, 128, quantise='kv'",
}


@pytest.mark.parametrize(
    ("card", "paying"),
    [
        *(
            (card, {"prompt", "prompt's attention", "short context", "long context"})
            for card in ("40hx", "50hx", "70hx", "170hx")
        ),
        ("90hx", {"prompt"}),
    ],
)
def test_each_card_gets_what_pays_by_its_rates(ggml, card, paying):
    """With no memory left, nothing runs, and the reason shows whether a call would have paid."""
    for names, reason in (paying, "no_memory"), (LARGE.keys() - paying, "predicted"):
        calls = "".join(f"{LARGE[name]}, is_real=False), " for name in names)
        run = ggml(f"product(1, 32, 32), free(0), {calls}", config="", assume_card=card)
        assert sum(map(Counter, run.left.values()), Counter()) == Counter([reason] * len(names) + ["predicted"])


def test_a_nearly_full_card_gives_us_no_memory_and_does_not_load_our_kernels(ggml):
    run = ggml(f"free(255), {SMALL}, free()")
    assert run.values == [255, "stock", "stock", 255]
    assert (run.left["products"], run.report["devices"]) == ({"no_memory": 1}, [])


def test_the_pool_grows_only_into_spare_memory_and_is_used_again(ggml):
    call = "product(40, 400, 1024)"
    run = ggml(f"free(258.6), {call}, free(), free(0), {call}, renew_pool(), free(0), {call}")
    _, first, left, _, again, _, afresh = run.values
    assert are_right([first, again], PRODUCT_BOUND)
    assert first["conversions"] > 1
    assert left >= 258
    assert (afresh, run.left) == ("stock", {"products": {"no_memory": 1}})
