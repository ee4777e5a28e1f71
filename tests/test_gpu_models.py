"""Unmodified PyTorch programs under the preload. They need a GPU, and torch and transformers in this Python."""

import importlib.util
import sys

import pytest

from conftest import ROOT, SHIM, SLOW_VENDOR, Shim, needs_gpu

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed"),
]
OPERATION_BOUNDS = {"float16": 1.5e-3, "bfloat16": 3e-3, "float32": 1e-5}


def run_model(shim, name, types=tuple(OPERATION_BOUNDS), **options):
    return shim(sys.executable, ROOT / "tests/clients/transformer.py", name, shim.folder, *types, **options)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The folder of a model's outputs without the shim, float64 among them."""
    folders = {}

    def folder_of(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            run_model(Shim(folders[name]), name, ["float64", *OPERATION_BOUNDS], preload=())
        return folders[name]

    return folder_of


def assert_matches(folder, stock_folder):
    import torch

    reference = torch.load(stock_folder / "float64.pt")
    for dtype, bound in OPERATION_BOUNDS.items():
        ours, theirs = (
            (torch.load(f / f"{dtype}.pt") - reference).norm() / reference.norm() for f in (folder, stock_folder)
        )
        print(f"{dtype}: error {ours:.2e}, stock {theirs:.2e}")
        assert ours <= max(5 * theirs, bound)


@pytest.mark.parametrize("name", ["qwen3", "gpt2"])
def test_a_transformer_runs_wholly_on_our_kernels(shim, stock, name):
    run = run_model(shim, name, mode="custom", assume_card="50hx")
    print(run.gemm)
    assert run.gemm["custom"] == run.gemm["calls"] > 0
    assert run.warnings == []
    assert_matches(shim.folder, stock(name))


def test_behind_the_slowed_vendor_auto_picks_our_kernels_and_remembers(shim, stock):
    slowed = {"preload": (SHIM, SLOW_VENDOR), "assume_card": "50hx"}
    first = run_model(shim, "qwen3", **slowed)
    assert first.gemm["tuned"] == len(shim.verdicts()) > 0
    prefill = [p for p in first.report["problems"] if " m=512 " in p["problem"] and " k=1 " not in p["problem"]]
    assert prefill
    assert all(problem["use"] != "vendor" for problem in prefill)

    second = run_model(shim, "qwen3", **slowed)
    assert second.gemm["tuned"] == 0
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
