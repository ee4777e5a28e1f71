"""PyTorch's own samples of the operations that we take, on our kernels beside stock's."""

import importlib.util
import json
import sys

import pytest

from conftest import ROOT, needs_gpu

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ("torch", "expecttest"))), reason="torch or expecttest is not installed"
    ),
]


@pytest.mark.parametrize("tune_budget", [0, 1000])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_no_sample_differs_from_stock(shim, dtype, tune_budget):
    program, saved = (sys.executable, ROOT / "tests/clients/opinfo.py"), shim.folder / "stock.pt"
    shim(*program, "stock", dtype, saved, preload=())
    run = shim(*program, "ours", dtype, saved, mode="custom", assume_card="50hx", tune_budget=tune_budget)
    found = json.loads(run.stdout)
    print(found["samples"], "samples;", found["calls"], *found["differences"][:30], *run.warnings, sep="\n")
    assert found["differences"] == []
    assert run.warnings == []
    assert found["samples"] > 1000
    assert [name for name, calls in found["calls"].items() if calls == 0] == []
