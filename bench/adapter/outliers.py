"""Times products whose inputs have outliers, beside the same products on normal data."""

import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from .timing import TYPES, kernel_of, median_seconds, print_head, print_row

SHAPES = {"square": (4096, 4096, 4096), "llm-prefill": (512, 12288, 4096), "sdxl-projection-1280": (2048, 1280, 1280)}
RATIOS = {"1e4": 1e4, "1e5": 1e5}

#: Of the other inputs, so that the outliers and their outputs fit fp16.
DEVIATION = 0.05


def with_outliers(x: Tensor) -> Iterator[tuple[str, Tensor]]:
    places = {"4 channels": (..., torch.randperm(x.shape[1])[:4]), "1 token in 64": slice(7, None, 64)}
    for (kind, place), (name, ratio) in itertools.product(places.items(), RATIOS.items()):
        changed = x.float().clone()
        changed[place] *= ratio
        yield f"{kind}, {name}", changed.to(x.dtype)


def main() -> None:
    torch.manual_seed(0)
    titles = [title for title, _ in with_outliers(torch.zeros(8, 8))]
    print_head("shape", "kernel", "normal data, µs", *titles)
    for (name, (m, n, k)), dtype in itertools.product(SHAPES.items(), ("bf16", "f16")):
        x = torch.randn(m, k, dtype=TYPES[dtype], device="cuda") * DEVIATION
        weight = torch.randn(n, k, dtype=x.dtype, device="cuda") * 0.02
        inputs = x, *(changed for _, changed in with_outliers(x))
        products: list[Callable[[], Tensor]] = [functools.partial(F.linear, each, weight) for each in inputs]
        kernel = kernel_of("gemm", products[0])
        normal, *others = median_seconds(products)
        print_row(name, kernel, f"{normal * 1e6:.0f}", *(f"{other / normal:.2f}" for other in others))


if __name__ == "__main__":
    main()
