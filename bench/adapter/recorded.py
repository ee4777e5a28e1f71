"""Replays the products and attention of pretrained models, beside the same calls on normal data.

The models come from huggingface.co, unless there are folders of their names in the folder that MODELS names.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.image
import torch
import transformers
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .timing import ROOT, TYPES, kernel_of, median_seconds, print_head, print_row, stock

OPS: dict[Callable[..., Tensor], str] = {F.linear: "gemm", F.scaled_dot_product_attention: "attention"}


@dataclasses.dataclass
class Call:
    function: Callable[..., Tensor]
    operands: tuple[Tensor, ...]
    options: dict[str, Any]

    def on(self, change: Callable[[Tensor], Tensor]) -> Callable[[], Tensor]:
        return functools.partial(self.function, *map(change, self.operands), **self.options)


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in OPS:
            self.calls.append(Call(func, args[:2] if func is F.linear else args, kwargs or {}))
        return func(*args, **kwargs or {})


def text(source: str) -> Tensor:
    """Eight stretches of this project's manual."""
    manual = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    tokens = transformers.AutoTokenizer.from_pretrained(source)(manual, verbose=False)["input_ids"]
    return torch.tensor(tokens[: 8 * 1024], device="cuda").view(8, -1)


def images(_source: str) -> Tensor:
    """Four turns of matplotlib's sample photograph, with 1,024 patches each."""
    file = Path(matplotlib.get_data_path(), "sample_data/grace_hopper.jpg")
    photo = torch.tensor(matplotlib.image.imread(file), device="cuda")
    square = (photo[:448, 32:480].permute(2, 0, 1) / 255 - 0.45) / 0.225
    return torch.stack([square.rot90(turns, (1, 2)) for turns in range(4)])


MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": text, "facebook/dinov2-small": images}


def record(name: str) -> list[Call]:
    source = str(Path(os.environ.get("MODELS", ""), name))
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32).cuda()
    recorder = Recorder()
    with stock(), recorder:
        model(MODELS[name](source))
    return recorder.calls


def share_computed_again(call: Call, dtype: torch.dtype) -> float:
    """Of the blocks of 32 by 64 outputs. In one that fp32 has computed, nearly every output is rounded correctly."""
    found = call.on(lambda x: x.to(dtype))()
    with stock():
        exact = call.on(lambda x: x.to(dtype).double())().to(dtype)
    return float((F.avg_pool2d((found == exact).float(), (32, 64)) > 0.98).float().mean())


def measure(call: Call, dtype: torch.dtype) -> tuple[float, float, float]:
    """The kernel is tuned on normal data."""
    normal = call.on(lambda x: torch.randn_like(x, dtype=dtype))
    kernel = kernel_of(OPS[call.function], normal)
    if "half2" not in kernel:
        raise RuntimeError(f"{kernel} has no guard")
    on_normal, on_recorded = median_seconds([normal, call.on(lambda x: x.to(dtype))], 1)
    return on_normal, on_recorded, share_computed_again(call, dtype)


def main() -> None:
    print_head("model", "type", "operation", "calls", "time over normal data's", "worst call", "computed again")
    for name in MODELS:
        with torch.inference_mode():
            calls = record(name)
            for dtype, (function, op) in itertools.product(("f16", "bf16"), OPS.items()):
                rows = [measure(call, TYPES[dtype]) for call in calls if call.function is function]
                normal, recorded, again = torch.tensor(rows).T
                ratios = f"{recorded.sum() / normal.sum():.2f}", f"{(recorded / normal).max():.2f}"
                print_row(name.partition("/")[2], dtype, op, len(rows), *ratios, f"{again.mean():.1%}")


if __name__ == "__main__":
    main()
