"""Unmodified PyTorch programs under the preload. They need a GPU, and torch and transformers in this Python."""

import importlib.util
import sys

import pytest

from conftest import ROOT, SHIM, SLOW_VENDOR, Shim, needs_gpu

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed"),
]
needs_vision = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["diffusers", "torchvision"])), reason="needs diffusers and torchvision"
)
OPERATION_BOUNDS = {"float16": 1.5e-3, "bfloat16": 3e-3, "float32": 1e-5}


def run_model(shim, name, types=tuple(OPERATION_BOUNDS), **options):
    client = "transformer.py" if name in ("qwen3", "gpt2") else "convolutions.py"
    return shim(sys.executable, ROOT / "tests/clients" / client, name, shim.folder, *types, **options)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The folder of a model's outputs without the shim, float64 among them."""
    folders = {}

    def folder_of(name, **env):
        key = name, *env.items()
        if key not in folders:
            folders[key] = tmp_path_factory.mktemp(name)
            run_model(Shim(folders[key]), name, ["float64", *OPERATION_BOUNDS], preload=(), env=env)
        return folders[key]

    return folder_of


def assert_matches(folder, stock_folder, types=tuple(OPERATION_BOUNDS), refused=""):
    import torch

    references = torch.load(stock_folder / "float64.pt")
    for dtype in types:
        outputs = [torch.load(f / f"{dtype}.pt") for f in (folder, stock_folder)]
        for name, reference in references.items():
            if f"refused: {name} {dtype}:" in refused:
                continue
            ours, theirs = ((output[name] - reference).norm() / reference.norm() for output in outputs)
            print(f"{name} {dtype}: error {ours:.2e}, stock {theirs:.2e}")
            factor = 2 if name == "winograd_last" else 1  # as documented for the algorithm
            assert ours <= max(5 * theirs, factor * OPERATION_BOUNDS[dtype]), name


@pytest.mark.parametrize("name", ["qwen3", "gpt2"])
def test_a_transformer_runs_wholly_on_our_kernels(shim, stock, name):
    run = run_model(shim, name, mode="custom", assume_card="50hx")
    print(run.gemm)
    assert run.gemm["custom"] == run.gemm["calls"] > 0
    assert run.warnings == []
    assert_matches(shim.folder, stock(name))


@pytest.mark.alone  # a trial that others slow down is repeated, so the first run would change its choice midway
def test_behind_the_slowed_vendor_auto_picks_our_kernels_and_remembers(shim, stock):
    slowed = {"preload": (SHIM, SLOW_VENDOR), "assume_card": "50hx"}
    first = run_model(shim, "qwen3", **slowed)
    assert first.gemm["tuned"] == sum(verdict["key"].startswith("gemm") for verdict in shim.verdicts()) > 0
    prefill = [p for p in first.report["problems"] if " m=512 " in p["problem"] and " k=1 " not in p["problem"]]
    assert prefill
    assert all(problem["use"] != "vendor" for problem in prefill)

    second = run_model(shim, "qwen3", **slowed)
    assert second.gemm["tuned"] == 0
    stored = {verdict["key"] for verdict in shim.verdicts() if verdict["key"].startswith("gemm")}
    before, after = ({p["key"]: p for p in run.report["problems"] if p["key"] in stored} for run in (first, second))
    assert before.keys() == after.keys() == stored
    assert [p for key, p in after.items() if p["trial_runs"] or p["use"] != before[key]["use"]] == []
    assert second.gemm["candidates"] == first.gemm["candidates"]
    assert_matches(shim.folder, stock("qwen3"))

    pinned = run_model(shim, "qwen3", ["float16"], config="[[pin]]\nop = 'gemm'\nuse = 'vendor'", **slowed)
    assert pinned.gemm["vendor_reasons"] == {"pin": pinned.gemm["calls"]}


def test_the_real_vendor_keeps_what_it_does_faster_unless_pinned(shim):
    run = run_model(shim, "qwen3", ["float16"])
    assert run.gemm["tuned"] > 0
    for problem in run.report["problems"]:
        times = problem["us"]
        assert problem["use"] == "vendor" or times[problem["use"]] <= 0.95 * times["vendor"]

    pinned = run_model(shim, "qwen3", ["float16"], config="[[pin]]\nop = 'gemm'\nuse = 'custom'")
    assert pinned.gemm["vendor"] == 0


def assert_all_ours(run, *ops):
    for op, counts in run.report["ops"].items():
        print(op, counts)
        assert counts["vendor"] == 0
        assert counts["custom"] > 0 or op not in ops
    assert run.warnings == []


@pytest.mark.parametrize("route", ["default", "efficient", "math"])
def test_a_transformers_attention_and_activations_run_on_our_kernels(shim, stock, route):
    run = run_model(shim, "qwen3", mode="custom", assume_card="50hx", env={"ROUTE": route})
    assert_all_ours(run, "gemm", "attention", "pointwise")
    assert "f16_attention_half2_128" in run.report["ops"]["attention"]["candidates"]
    assert_matches(shim.folder, stock("qwen3", ROUTE="default"))


@needs_vision
@pytest.mark.parametrize("route", ["default", "efficient", "math"])
def test_every_operation_of_vision_models_runs_on_our_kernels(shim, stock, route):
    run = run_model(shim, "models", mode="custom", assume_card="50hx", env={"ROUTE": route})
    assert_all_ours(run, "gemm", "conv", "attention", "norm", "pointwise")
    assert run.report["ops"]["conv"]["calls"] > 300
    assert any("cudnn" in device["fingerprint"] for device in run.report["devices"]) == (route == "default")
    assert_matches(shim.folder, stock("models"))


@needs_vision
@pytest.mark.parametrize("variable", ["BENCHMARK", "TORCH_CUDNN_V8_API_DISABLED"])
def test_every_convolution_of_vision_models_runs_on_our_kernels(shim, stock, variable):
    run = run_model(shim, "models", mode="custom", assume_card="50hx", env={variable: "1"})
    conv = run.report["ops"]["conv"]
    print(conv, run.report["tuning_seconds"])
    assert conv["custom"] == conv["calls"] > 300
    assert run.warnings == []
    assert_matches(shim.folder, stock("models"))


@pytest.mark.parametrize("variable", ["DEFAULT", "BENCHMARK", "TORCH_CUDNN_V8_API_DISABLED"])
def test_other_kinds_of_layer_run_on_our_kernels_wherever_stock_runs_them(shim, stock, variable):
    refused = run_model(shim, "layers", preload=(), env={variable: "1"}).stdout
    run = run_model(shim, "layers", mode="custom", assume_card="50hx", env={variable: "1"})
    conv = run.report["ops"]["conv"]
    print(f"stock:\n{refused}ours:\n{run.stdout}{conv}")
    assert set(run.stdout.splitlines()) <= set(refused.splitlines())
    assert conv["custom"] >= 16
    assert conv["vendor"] <= len(run.stdout.splitlines())
    assert_matches(shim.folder, stock("layers"), refused=refused)


@pytest.mark.alone
def test_behind_the_slowed_vendor_auto_picks_each_algorithm_where_it_wins(shim, stock):
    slowed = {"preload": (SHIM, SLOW_VENDOR), "assume_card": "50hx"}
    for tuned in (5, 0):
        run = run_model(shim, "algorithms", ["float32"], **slowed)
        assert run.report["ops"]["conv"]["tuned"] == tuned
        chosen = [problem["use"].removeprefix("f32_conv_") for problem in run.report["problems"]]
        assert chosen[0].startswith("split_")
        assert chosen[1:] == ["winograd_4x4", "winograd_2x2x2", "fft", "fft"]
        assert_matches(shim.folder, stock("algorithms"), ["float32"])


@pytest.mark.parametrize("variable", ["BENCHMARK", "TORCH_CUDNN_V8_API_DISABLED"])
def test_each_of_the_real_vendors_plans_gets_a_verdict_of_its_own(shim, stock, variable):
    run = run_model(shim, "algorithms", ["float16"], env={variable: "1"})
    assert run.warnings == []
    assert all(" plan=" in verdict["key"] and "vendor" in verdict["us"] for verdict in shim.verdicts())
    layers = {verdict["problem"] for verdict in shim.verdicts()}
    assert len(layers) == 5
    assert (len(shim.verdicts()) > len(layers)) == (variable == "BENCHMARK")
    assert_matches(shim.folder, stock("algorithms"), ["float16"])


@pytest.mark.alone
def test_a_first_convolution_on_a_full_card_is_tuned_in_pytorchs_cached_memory(shim, stock):
    run = run_model(shim, "low_memory", ["float32"], preload=(SHIM, SLOW_VENDOR), assume_card="50hx")
    large = run.report["problems"][-1]
    assert large["reason"] == "table"
    assert large["use"].startswith("f32_conv_winograd")
    assert_matches(shim.folder, stock("low_memory"), ["float32"])
