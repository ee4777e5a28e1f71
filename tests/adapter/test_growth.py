"""What a long run with ever-changing shapes leaves behind."""

import gc
import itertools
import json
import os
import sys
from pathlib import Path

import pytest

from .checks import TYPES, F, cmpshim, normal, on_our_kernels

pytestmark = pytest.mark.every_release


def decode(lengths):
    query = normal((1, 1, 1, 8), "float16")
    for length in lengths:
        x = normal((1, 1, length, 8), "float16")
        F.scaled_dot_product_attention(query, x, x), F.silu(x), F.layer_norm(x, (8,)), x.softmax(3)
    gc.collect()
    # Python's cache of attribute look-ups holds up to 4,096 names that PyTorch made for one call, by their addresses.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks(), len(cmpshim.report()["problems"])


@pytest.mark.process(mode="custom", assume_card="50hx", tune_budget=0, fresh=True)
def test_new_shapes_cost_no_python_objects_and_few_keys():
    with on_our_kernels("attention"), on_our_kernels("pointwise"), on_our_kernels("norm"), on_our_kernels("softmax"):
        decode(range(1, 20))
        blocks, keys = decode(range(20, 128))
        later_blocks, later_keys = decode(range(128, 384))
    assert 0 < later_blocks < blocks + 16
    assert keys < later_keys <= keys + 4 * 8


@pytest.mark.process(mode="custom", assume_card="50hx", tune_budget=0, fresh=True)
def test_the_report_is_whole_at_any_length_and_can_leave_out_its_problems():
    sizes = [2**power for power in range(7)]  # sizes that are closer share a key
    with on_our_kernels("norm"):
        for rows, width, dtype in itertools.product(sizes, sizes, TYPES):
            F.layer_norm(normal((rows, 8 * width), dtype), (8 * width,))
    whole = cmpshim.report()
    assert len(json.dumps(whole.pop("problems"))) > 1 << 14
    assert cmpshim.report(problems=False) == whole


@pytest.mark.process(fresh=True, config="log = 'warn'")
def test_after_the_first_call_the_config_is_not_read_again():
    from cmpshim import _core

    demands = _core.Core.shared().demands()
    F.silu(normal((8,), "float32"))
    Path(os.environ["CMPSHIM_CONFIG"]).write_text("mode = 'custom'\nlog = 'off'")
    assert _core.Core.shared().demands() == demands
