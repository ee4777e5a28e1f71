"""Times eigh in `auto` against PyTorch's own, and against CuPy's if that is installed."""

import functools
import importlib.util
import math

import torch

import cmpshim

from .timing import milliseconds, print_head, print_row, stock

PROBLEMS = [(torch.float32, 500, 100), (torch.float64, 128, 32), (torch.float64, 128, 33), (torch.complex64, 128, 64)]


def residual(a: torch.Tensor) -> float:
    values, vectors = (x.to(torch.complex128) for x in torch.linalg.eigh(a))
    return float((a.to(torch.complex128) @ vectors - vectors * values.unsqueeze(-2)).norm() / a.norm())


def cupy_milliseconds(a: torch.Tensor) -> float:
    if importlib.util.find_spec("cupy") is None:
        return math.nan
    import cupy

    return milliseconds(functools.partial(cupy.linalg.eigh, cupy.asarray(a.cpu().numpy())), 15)


def main() -> None:
    print_head("problem", "choice", "ms", "CuPy, ms", "ratio", "PyTorch, ms", "residual", "PyTorch's")
    for dtype, batch, n in PROBLEMS:
        a = torch.randn(batch, n, n, dtype=dtype, device="cuda")
        a = a + a.mH
        run = functools.partial(torch.linalg.eigh, a)
        ours, our_residual = milliseconds(run, 15), residual(a)
        choice = [problem for problem in cmpshim.report()["problems"] if problem["key"].startswith("eigh")][-1]["use"]
        cupys = cupy_milliseconds(a)
        with stock():
            theirs, their_residual = milliseconds(run, 1), residual(a)
        times = f"{ours:.2f}", f"{cupys:.2f}", f"{ours / cupys:.2f}", f"{theirs:.1f}"
        name = f"{str(dtype).removeprefix('torch.')}, {batch} of {n}x{n}"
        print_row(name, choice, *times, f"{our_residual:.1e}", f"{their_residual:.1e}")


if __name__ == "__main__":
    main()
