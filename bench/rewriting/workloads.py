"""Work that none of our own kernels takes. Each builder returns a step, which returns a tensor."""

from collections.abc import Callable
from typing import Any

import cupy
import torch
from torch.nn import functional as F

Step = Callable[[], Any]
TRANSCENDENTAL = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log log2 log10 log1p"
WIDTH, HEADS, TOKENS, RANK = 1280, 20, 4096, 16


def normal(*shape: int, dtype: Any = torch.float32, scale: float = 1) -> Any:
    """Drawn on the CPU, so that rewriting does not change it."""
    return (
        (scale * torch.randn(min(shape[0], 64), *shape[1:]))
        .to("cuda", dtype)
        .repeat(-(-shape[0] // 64), *[1] * (len(shape) - 1))
    )


def block(adapters: list[Any] | None = None) -> Callable[[Any], Any]:
    """Of a transformer, in fp16. With a list, each product has a LoRA, whose weights are put there."""

    def linear(inputs: int, outputs: int) -> Callable[[Any], Any]:
        weight = normal(outputs, inputs, dtype=torch.half, scale=inputs**-0.5)
        if adapters is None:
            return lambda x: F.linear(x, weight)
        down, up = (normal(*shape, scale=0.02).requires_grad_() for shape in ((RANK, inputs), (outputs, RANK)))
        adapters.extend([down, up])
        return lambda x: F.linear(x, weight) + F.linear(F.linear(x, down.half()), up.half())

    qkv, out, wide, narrow = (
        linear(WIDTH, 3 * WIDTH),
        linear(WIDTH, WIDTH),
        linear(WIDTH, 4 * WIDTH),
        linear(4 * WIDTH, WIDTH),
    )

    def forward(x: Any) -> Any:
        heads = qkv(F.layer_norm(x, (WIDTH,))).view(4, -1, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        x = x + out(F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(x.shape))
        return x + narrow(F.gelu(wide(F.layer_norm(x, (WIDTH,)))))

    return forward


def compiled_block() -> Step:
    forward, x = torch.compile(block()), normal(TOKENS, WIDTH, dtype=torch.half)
    return lambda: forward(x)


def lora_backward() -> Step:
    adapters: list[Any] = []
    x = normal(TOKENS, WIDTH, dtype=torch.half).requires_grad_()
    loss = block(adapters)(x).float().square().sum() / TOKENS
    return lambda: torch.autograd.grad(loss, [x, *adapters], retain_graph=True)[1]


def cufft() -> Step:
    x, odd = (torch.view_as_complex(normal(8192, length, 2)) for length in (4096, 1000))
    return lambda: (torch.fft.fft(x), torch.fft.fft(odd))[0]


def cupy_elementwise() -> Step:
    x = cupy.from_dlpack(normal(8192, 4096))
    x = abs(x) / 8  # in the domain of all
    return lambda: torch.from_dlpack(sum(getattr(cupy, name)(x) for name in TRANSCENDENTAL.split()))


def cupy_quotients() -> Step:
    x = cupy.from_dlpack(normal(8192, 4096))
    return lambda: torch.from_dlpack(x / cupy.sqrt(abs(x) + 1))


def on_rows(function: Callable[[Any], Any]) -> Callable[[], Step]:
    def build() -> Step:
        x = normal(16384, 4096)
        return lambda: function(x)

    return build


def sgemm() -> Step:
    a, b = normal(4096, 4096), normal(4096, 4096)
    return lambda: a @ b


def convolution() -> Step:
    x, weight = normal(1, 256, 256, 256), normal(256, 256, 3, 3)
    return lambda: F.conv2d(x, weight, padding=1)


BUILDERS: dict[str, Callable[[], Step]] = {
    "compiled transformer block": compiled_block,
    "LoRA's backward pass": lora_backward,
    "cuFFT": cufft,
    "CuPy's functions": cupy_elementwise,
    "CuPy's roots and quotients": cupy_quotients,
    "SiLU": on_rows(F.silu),
    "GELU": on_rows(F.gelu),
    "softmax": on_rows(lambda x: x.softmax(-1)),
    "layer norm": on_rows(lambda x: F.layer_norm(x, x.shape[1:])),
    "SGEMM, 4096³": sgemm,
    "cuDNN's fp32 convolution": convolution,
}
