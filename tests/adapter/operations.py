"""One call of each kind that PyTorch can send us, for the tests that put every operation under the same condition."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from .checks import ON_GPU, F, cmpshim, counts, error_of, normal, torch

#: Twice the typical bound of `balanced`, which attention and Winograd may reach.
BOUND = 3e-3


@dataclass
class Operation:
    op: str
    function: Callable
    #: Its inputs' shapes, for a size.
    shapes: Callable
    dtype: str = "float16"
    #: It reaches us through cuBLAS or cuDNN, and so only on a GPU.
    in_library: bool = False
    #: PyTorch itself waits for the stream in it.
    waits: bool = False

    def inputs(self, size):
        return [normal(shape, self.dtype) for shape in self.shapes(size)]

    def expected(self, inputs):
        return self.function(*(x.cpu().double() for x in inputs))

    def assert_right(self, result, inputs):
        assert error_of(result.cpu(), self.expected(inputs)) <= BOUND, self.shapes(0)


def functional(name, **options):
    """Looked up at each call, since pytest's own process has no torch."""
    return lambda *inputs: getattr(F, name)(*inputs, **options)


attention = functional("scaled_dot_product_attention")


def eigenvalues(a):
    return torch.linalg.eigh(a).eigenvalues


def singular_values(a):
    return torch.linalg.svd(a).S


def triangle(a):
    return torch.linalg.qr(a).R


def solution(a, b):
    return torch.linalg.lstsq(a, b, driver="gels").solution


EVERY_KIND = {
    "mm": Operation("gemm", lambda a, b: a @ b, lambda n: [(n, 64), (64, 96)], in_library=True),
    "bmm": Operation("gemm", lambda a, b: a @ b, lambda n: [(2, 8, n), (2, n, 64)], "float32", in_library=True),
    "linear": Operation("gemm", functional("linear"), lambda n: [(n, 64), (96, 64), (96,)], in_library=True),
    "conv": Operation("conv", functional("conv2d"), lambda n: [(1, 32, n + 2, 10), (32, 32, 3, 3)], in_library=True),
    "depthwise": Operation(
        "conv",
        functional("conv2d", groups=4),
        lambda n: [(1, 4, n + 2, 10), (4, 1, 3, 3)],
        "float32",
        in_library=True,
    ),
    "attention": Operation("attention", attention, lambda n: [(1, 1, 40, 16), (1, 1, n, 16), (1, 1, n, 16)]),
    "decoding": Operation("attention", attention, lambda n: [(1, 2, 1, 16), (1, 2, n, 16), (1, 2, n, 16)]),
    "layer_norm": Operation("norm", lambda x, w: F.layer_norm(x, w.shape, w), lambda n: [(n, 32), (32,)]),
    "group_norm": Operation("norm", functional("group_norm", num_groups=2), lambda n: [(2, 8, n)]),
    "softmax": Operation("softmax", lambda x: x.softmax(1), lambda n: [(4, n)]),
    "silu": Operation("pointwise", functional("silu"), lambda n: [(n, 16)]),
    "interpolate": Operation(
        "pointwise", functional("interpolate", scale_factor=2.0, mode="bilinear"), lambda n: [(1, 2, n, 4)]
    ),
    "eigh": Operation("eigh", eigenvalues, lambda n: [(n, 4, 4)], "float32", waits=True),
    "svd": Operation("svd", singular_values, lambda n: [(n, 5, 3)], "float32", waits=True),
    "qr": Operation("qr", triangle, lambda n: [(n, 5, 3)], "float32"),
    "lstsq": Operation("qr", solution, lambda n: [(n, 8, 3), (n, 8, 2)], "float32", waits=True),
}

OPERATIONS = {name: operation for name, operation in EVERY_KIND.items() if ON_GPU or not operation.in_library}


def total(field):
    return sum(op[field] for op in cmpshim.report(problems=False)["ops"].values())


def run_on_ours(operation, inputs):
    """Its result, and whether it was tuned."""
    before = counts(operation.op)
    result = operation.function(*inputs)
    after = counts(operation.op)
    assert (after["custom"], after["vendor"]) == (before["custom"] + 1, before["vendor"]), after
    return result, after["tuned"] > before["tuned"]


def warm_up(operation, size):
    """Has PyTorch make its handles and plans for a size. Zeros get no verdict, so the next call tunes."""
    with contextlib.suppress(torch.linalg.LinAlgError):  # lstsq refuses them
        operation.function(*(x.zero_() for x in operation.inputs(size)))
