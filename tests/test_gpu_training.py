"""Fine-tunes the pretrained language model that LANGUAGE_MODEL names, on our kernels beside stock's."""

import json
import math
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import ROOT, Shim, needs_gpu

MODEL = os.environ.get("LANGUAGE_MODEL")
pytestmark = [needs_gpu, pytest.mark.skipif(not MODEL, reason="LANGUAGE_MODEL is not set")]


def test_the_loss_curve_is_as_close_to_stocks_as_that_of_another_seed(tmp_path_factory):
    def train(seed, **options):
        shim = Shim(tmp_path_factory.mktemp("training"))
        return pool.submit(shim, sys.executable, ROOT / "tests/clients/fine_tune.py", MODEL, seed, 200, 256, **options)

    with ThreadPoolExecutor() as pool:
        theirs = [train(seed, preload=()) for seed in (0, 1)]
        run = train(
            0, mode="custom", assume_card="50hx", config="[[pin]]\nuse = 'f16_attention_backward_half2'"
        ).result()
    stock, other_seed = (json.loads(done.result().stdout) for done in theirs)
    ours, attention = json.loads(run.stdout), run.report["ops"]["attention"]
    print(f"from stock: {math.dist(ours, stock):.4f}; the other seed: {math.dist(other_seed, stock):.4f}", attention)
    assert attention["vendor"] == run.gemm["vendor"] == 0
    assert attention["candidates"]["f16_attention_backward_half2"] == attention["calls"] / 2
    assert run.warnings == []
    assert statistics.mean(ours[-50:]) < statistics.mean(ours[:20])
    assert math.dist(ours, stock) <= math.dist(other_seed, stock)
