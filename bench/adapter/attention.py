"""Times the attention rows of shapes.csv, on plain and on sharp inputs, beside the pipes' peaks and PyTorch."""

import csv
import functools

import torch
from torch.nn.functional import scaled_dot_product_attention as attend

from cmpshim._problem import Problem

from .timing import ROOT, TYPES, kernel_of, ours_and_stock, peaks, print_head, print_row

#: The deviation of Q and K, and that of an offset on each of K's channels.
INPUTS = {"plain": (1, 0), "deviation 2": (2, 0), "deviation 3": (3, 0), "offsets 10": (1, 10), "both": (3, 10)}


def measure(name: str, size: Problem, inputs: str, peak: float) -> None:
    def normal(heads: int, length: int) -> torch.Tensor:
        """In the layout that models give it."""
        return torch.randn(size["batch"], length, heads, size["dim"], device="cuda").transpose(1, 2)

    deviation, offset = INPUTS[inputs]
    dtype, kv_heads, causal = size.dtype, size["kv_heads"], size["mask"] == "causal"
    q = (normal(size["heads"], size["q"]) * deviation).to(TYPES[dtype])
    k = (normal(kv_heads, size["kv"]) * deviation + normal(kv_heads, 1) * offset).to(q.dtype)
    v = normal(kv_heads, size["kv"]).to(q.dtype)
    run = functools.partial(attend, q, k, v, is_causal=causal, enable_gqa=kv_heads != size["heads"])
    kernel = kernel_of("attention", run)
    ours, theirs = ours_and_stock(run, 5 if inputs == "plain" else 3)
    exact = attend(*(x[:1, :1].double() for x in (q, k, v)), is_causal=causal)
    error = (run()[:1, :1] - exact).norm() / exact.norm()

    flop = 4 * size["batch"] * size["heads"] * size["q"] * size["kv"] * size["dim"] / (2 if causal else 1)
    share = flop / ours / peak
    figures = f"{ours * 1e6:.0f}", f"{flop / ours / 1e12:.1f}", f"{share:.1%}", f"{error:.1e}"
    print_row(name, dtype, inputs, kernel.removeprefix(f"{dtype}_attention_"), *figures, f"{theirs * 1e6:.0f}")


def main() -> None:
    print(peaks().line)
    print_head("shape", "type", "inputs", "kernel", "µs", "TFLOPS", "share", "error", "PyTorch, µs")
    with open(ROOT / "bench/shapes.csv") as shapes:
        rows = [row for row in csv.DictReader(shapes) if row["op"] == "attention"]
    for sharp in (False, True):
        for row in rows:
            for dtype in row["dtypes"].split():
                size = Problem(f"attention {dtype} {row['problem']}")
                wanted = not sharp or (dtype == "f16" and row["name"] in ("sdxl-self-4096", "sdxl-cross", "flux"))
                for inputs in (list(INPUTS)[1:] if sharp else ["plain"]) if wanted else []:
                    measure(row["name"], size, inputs, peaks().of(dtype))


if __name__ == "__main__":
    main()
