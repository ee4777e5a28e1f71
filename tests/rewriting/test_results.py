"""What rewriting does to the results of CUDA's math library, by running the machine code on the CPU."""

import functools

import numpy as np
import pytest

from .images import OWN, cubins_in, rewritten
from .interpreter import Threads, interpret
from .listing import read_cubin

BOUND = 4e-6
COUNT = 3000
SPECIAL = np.array([0, -0.0, 1, -1, 0.5, 2, 3, 1e-45, 1e-38, 3e38, np.inf, -np.inf, np.nan], np.float32)

pytestmark = pytest.mark.xdist_group("results")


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


@pytest.fixture(scope="module")
def both_sides(tmp_path_factory):
    """For an architecture, the functions as they were compiled and as they are rewritten."""
    folder = tmp_path_factory.mktemp("functions")
    sides = [cubins_in(image, folder) for image in (OWN["functions"], rewritten(OWN["functions"], folder)[0])]
    return functools.cache(lambda architecture: [read_cubin(side[architecture]) for side in sides])


@pytest.mark.parametrize("architecture", [75, 86])
def test_each_function_keeps_its_promise(both_sides, architecture):
    cubins = both_sides(architecture)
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


@pytest.mark.parametrize("function", ["sinf", "cosf", "tanf"])
def test_angles_keep_their_digits_beside_every_zero_and_pole(both_sides, function):
    """Up to where the library leaves its short reduction."""
    nearest = (np.arange(1, 67_238) * (np.pi / 2)).astype(np.float32)
    xs = np.concatenate([nearest, np.nextafter(nearest, np.inf), -np.nextafter(nearest, 0), np.float32([0, -0.0])])
    stock, ours = (interpret(cubin, f"close_1_{function}", 75, xs, xs) for cubin in both_sides(75))
    assert error_of(ours, stock, "close") < 5e-7
    assert (np.signbit(ours) == np.signbit(stock)).all()


@pytest.mark.parametrize("values", ["fp16", "bf16"])
def test_exp_of_a_16_bit_number_moves_by_an_ulp_of_the_approximation_at_most(both_sides, values):
    """The interpreter's MUFU has 22 bits."""
    bits = np.arange(1 << 16, dtype=np.uint32)
    xs = bits.astype(np.uint16).view(np.float16).astype(np.float32) if values == "fp16" else (bits << 16).view("f")
    stock, ours = (interpret(cubin, "close_1_expf", 75, xs, xs) for cubin in both_sides(75))
    assert error_of(ours, stock, "close") <= 2**-22


@pytest.mark.parametrize(("function", "edge"), [("expf", 88.72284), ("silu", -88.72284), ("erfcxf", -9.382414)])
def test_an_exponential_overflows_at_the_same_argument(both_sides, function, edge):
    xs = (np.float32(edge).view(np.int32) + np.arange(-64, 64, dtype=np.int32)).view(np.float32)
    stock, ours = (interpret(cubin, f"close_1_{function}", 75, xs, xs) for cubin in both_sides(75))
    overflows = [np.isinf(side) | (side == 0) for side in (stock, ours)]
    assert 0 < overflows[0].sum() < len(xs)
    assert overflows[0].tolist() == overflows[1].tolist()


@pytest.mark.parametrize("architecture", [75, 80, 86, 90])
def test_a_tenth_of_the_executed_ffmas_is_left_in_the_transcendental_functions(both_sides, architecture):
    names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 log log2 log10 log1p"
    xs, executed = np.linspace(0.01, 0.4, 8, dtype=np.float32), []

    class Counting(Threads):
        def FFMA(self, *operands):
            executed[-1] += len(self.here)
            super().FFMA(*operands)

    for cubin in both_sides(architecture):
        executed.append(0)
        for name in names.split():
            Counting(cubin, f"close_1_{name}f", architecture, xs, xs).run()
    assert 0 < executed[1] <= 0.1 * executed[0]


def test_the_interpreter_agrees_with_numpy(both_sides):
    cubin, xs, ys = both_sides(75)[0], inputs(0), inputs(1)
    with np.errstate(all="ignore"):
        for name, right in {
            "same_2_fmodf": np.fmod(xs, ys),
            "same_2___fdiv_rn": xs / ys,
            "close_1_sinf": np.sin(xs.astype(float)),
        }.items():
            assert error_of(interpret(cubin, name, 75, xs, ys), right, "close") < (3e-7 if "close" in name else 1e-30)
