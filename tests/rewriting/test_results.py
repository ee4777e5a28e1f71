"""What rewriting does to the results of CUDA's math library, by running the machine code on the CPU."""

import numpy as np
import pytest

from .images import OWN, cubins_in, rewritten
from .interpreter import interpret
from .listing import read_cubin

BOUND = 4e-6
COUNT = 3000
SPECIAL = np.array([0, -0.0, 1, -1, 0.5, 2, 3, 1e-45, 1e-38, 3e38, np.inf, -np.inf, np.nan], np.float32)


def inputs(seed):
    """Any bits, ordinary sizes, and whole numbers, whose quotients are often exact."""
    random = np.random.default_rng(seed)
    bits = random.integers(0, 1 << 32, COUNT // 3, np.uint32).view(np.float32)
    ordinary = random.standard_normal(COUNT // 3) * 10.0 ** random.integers(-2, 3, COUNT // 3)
    special = np.tile(SPECIAL, len(SPECIAL)) if seed else np.repeat(SPECIAL, len(SPECIAL))
    with np.errstate(invalid="ignore"):
        return np.concatenate([special, bits, ordinary, random.integers(-200, 200, COUNT // 3)], dtype=np.float32)


def error_of(ours, stock, promise):
    with np.errstate(all="ignore"):
        scale = np.maximum(abs(stock), 1 if promise == "wave" else np.finfo(np.float32).tiny)
        errors = abs(ours.astype(float) - stock) / scale
    is_same = (ours == stock) | np.isnan(ours) & np.isnan(stock)
    return np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf)).max()


@pytest.mark.parametrize("architecture", [75, 86])
def test_each_function_keeps_its_promise(tmp_path, architecture):
    images = OWN["functions"], rewritten(OWN["functions"], tmp_path)[0]
    cubins = [read_cubin(cubins_in(image, tmp_path)[architecture]) for image in images]
    broken, moved = {}, 0
    for name, code in cubins[0].kernels.items():
        if [i.bits for i in code] == [i.bits for i in cubins[1].kernels[name]]:
            continue
        stock, ours = (interpret(cubin, name, architecture, inputs(0), inputs(1)) for cubin in cubins)
        promise, error = name.partition("_")[0], error_of(ours, stock, name.partition("_")[0])
        moved += error > 0
        if error > BOUND or (promise == "same" and ours.tobytes() != stock.tobytes()):
            broken[name] = error
    assert broken == {}
    assert moved > 30


def test_the_interpreter_agrees_with_numpy(tmp_path):
    cubin, xs, ys = read_cubin(cubins_in(OWN["functions"], tmp_path)[75]), inputs(0), inputs(1)
    with np.errstate(all="ignore"):
        for name, right in {
            "same_2_fmodf": np.fmod(xs, ys),
            "same_2___fdiv_rn": xs / ys,
            "close_1_sinf": np.sin(xs.astype(float)),
        }.items():
            assert error_of(interpret(cubin, name, 75, xs, ys), right, "close") < (3e-7 if "close" in name else 1e-30)
