"""Times batches of factorisations and solves in `auto`, beside PyTorch's own, and CuPy's and JAX's where installed.

Arguments name the operations. Without any, it times them all.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .timing import milliseconds, print_head, print_row, stock

#: Matrices, rows and columns.
SIZES = [(4000, 16, 16), (1000, 33, 33), (500, 100, 100), (64, 256, 256), (200, 400, 40)]

#: Each takes a module like numpy.linalg, a matrix and right-hand sides.
OPERATIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "svd": lambda linalg, a, _: linalg.svd(a, full_matrices=False),
    "svdvals": lambda linalg, a, _: (
        linalg.svdvals(a) if hasattr(linalg, "svdvals") else linalg.svd(a, compute_uv=False)
    ),
    "pinv": lambda linalg, a, _: linalg.pinv(a),
    "qr": lambda linalg, a, _: linalg.qr(a),
    "lstsq": lambda linalg, a, b: linalg.lstsq(a, b),
    "cholesky": lambda linalg, a, _: linalg.cholesky(a),
    "solve_triangular": lambda linalg, a, b: linalg.solve_triangular(a, b, upper=True),
}


def operands(name: str, batch: int, m: int, n: int) -> tuple[Tensor, Tensor]:
    a = torch.randn(batch, m, n, device="cuda")
    if name in ("cholesky", "solve_triangular"):
        a = a.mT @ a + torch.eye(n, device="cuda")
    return a, torch.randn(batch, a.shape[1], 8, device="cuda")


def in_cupy(name: str, a: Tensor, b: Tensor) -> Callable[[], Any]:
    cupy = importlib.import_module("cupy")
    x, y = cupy.asarray(a.cpu().numpy()), cupy.asarray(b.cpu().numpy())
    if name == "solve_triangular":
        return functools.partial(importlib.import_module("cupyx.scipy.linalg").solve_triangular, x, y)
    if name == "lstsq":  # it takes no batch
        return lambda: cupy.linalg.pinv(x) @ y
    return functools.partial(OPERATIONS[name], cupy.linalg, x, y)


def in_jax(name: str, a: Tensor, b: Tensor) -> Callable[[], Any]:
    jax = importlib.import_module("jax")
    function = functools.partial(OPERATIONS[name], jax.numpy.linalg)
    if name == "solve_triangular":
        function = importlib.import_module("jax.scipy.linalg").solve_triangular
    compiled, x, y = jax.jit(jax.vmap(function)), jax.numpy.asarray(a.cpu().numpy()), jax.numpy.asarray(b.cpu().numpy())
    return lambda: jax.block_until_ready(compiled(x, y))


def time_of(function: Callable[[], Any]) -> float:
    once = milliseconds(function, 1)
    return once if once > 10 else milliseconds(function, 9)


def main() -> None:
    others = {name: make for name, make in [("cupy", in_cupy), ("jax", in_jax)] if importlib.util.find_spec(name)}
    print_head("float32", "ms", "PyTorch", *others, "PyTorch over the best")
    for name in sys.argv[1:] or OPERATIONS:
        for size in SIZES:
            a, b = operands(name, *size)
            run = functools.partial(OPERATIONS[name], torch.linalg, a, b)
            times = [time_of(run)]
            with stock():
                times.append(time_of(run))
            times += [time_of(make(name, a, b)) for make in others.values()]
            problem = f"{name}, {'x'.join(map(str, a.shape))}"
            print_row(problem, *(f"{time:.2f}" for time in times), f"{times[1] / min(times):.1f}")


if __name__ == "__main__":
    main()
