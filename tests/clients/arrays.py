"""An ordinary CuPy or JAX program: arrays.py cupy|jax. It prints each result's error against NumPy's float64."""

import json
import sys

import numpy as np


def convolve_exactly(x, w):
    return np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), w, optimize=True)


def main(host):
    if host == "cupy":
        import cupy as xp

        to_host, convolve = xp.asnumpy, None
    else:
        import jax
        import jax.numpy as xp

        jax.config.update("jax_default_matmul_precision", "highest")
        to_host, convolve = np.asarray, lambda x, w: jax.lax.conv(x, w, (1, 1), "VALID")

    random = np.random.default_rng(0)
    cases = {
        "product": (xp.matmul, np.matmul, (384, 512), (512, 640)),
        "batch": (xp.matmul, np.matmul, (6, 200, 256), (6, 256, 320)),
    }
    if convolve:
        cases["conv"] = convolve, convolve_exactly, (2, 32, 24, 24), (48, 32, 3, 3)
    errors = {}
    for dtype in ("float16", "float32"):
        for name, (function, exactly, *shapes) in cases.items():
            inputs = [random.standard_normal(shape).astype(dtype) for shape in shapes]
            exact = exactly(*(x.astype("float64") for x in inputs))
            result = to_host(function(*map(xp.asarray, inputs)))
            errors[f"{name} {dtype}"] = float(np.linalg.norm(result - exact) / np.linalg.norm(exact))
    print(json.dumps(errors))


if __name__ == "__main__":
    main(sys.argv[1])
