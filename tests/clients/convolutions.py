"""An ordinary PyTorch program: convolutions.py SET FOLDER DTYPE...

It runs a SET of seeded networks in each type, and saves their outputs by name in FOLDER. Every type holds the same
weights and inputs. It prints those that PyTorch refuses. BENCHMARK=1 turns on cudnn.benchmark,
and routes.py explains ROUTE.
"""

import copy
import os
import sys

import torch
from routes import route
from torch import nn

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def representable(tensor):
    return (tensor * 8192).round().bfloat16().float() / 8192


def plain(model, *inputs):
    return model(*inputs)


def channels_last(model, x):
    return model.to(memory_format=CHANNELS_LAST[x.ndim])(x.contiguous(memory_format=CHANNELS_LAST[x.ndim]))


def fused(model, x, z):
    """cuDNN's convolution with bias and ReLU, and with an added tensor too."""
    if x.dtype in (torch.float64, torch.bfloat16):
        return torch.stack([model(x).relu(), (model(x) + 2 * z).relu()])
    geometry = model.stride, model.padding, model.dilation, model.groups
    with_z = torch.cudnn_convolution_add_relu(x, model.weight, z, 2, model.bias, *geometry)
    return torch.stack([torch.cudnn_convolution_relu(x, model.weight, model.bias, *geometry), with_z])


def captured(model, x):
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(x)
    graph.replay()
    return output.clone()


def models():
    import diffusers
    import torchvision

    yield "resnet50", torchvision.models.resnet50(), [(4, 3, 224, 224)], plain
    # Stable Diffusion 1.5's
    unet = diffusers.UNet2DConditionModel(cross_attention_dim=768)
    yield "unet", unet, [(2, 4, 32, 32), (2, 77, 768)], lambda m, x, text: m(x, 8, text).sample
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )
    yield "vae", vae, [(1, 4, 32, 32)], lambda m, x: m.decode(x).sample
    widths = [16, 512, 512, 256, 3]
    stack = [layer for i in range(4) for layer in (nn.Conv3d(*widths[i : i + 2], 3, padding=1), nn.SiLU())]
    yield "conv3d", nn.Sequential(*stack), [(1, 16, 8, 32, 32)], plain


def layers():
    yield "conv1d", nn.Conv1d(40, 72, 7, stride=2, dilation=3, padding=5), [(3, 40, 999)], plain
    yield "groups", nn.Conv2d(64, 96, 3, padding=(2, 0), groups=4), [(2, 64, 31, 33)], plain
    yield "depthwise", nn.Conv2d(64, 64, 5, padding=2, groups=64), [(2, 64, 32, 32)], channels_last
    yield "winograd_last", nn.Conv2d(64, 96, 3, padding=1), [(2, 64, 31, 33)], channels_last
    yield "last", nn.Conv2d(64, 96, 5, padding=2), [(2, 64, 31, 33)], channels_last
    yield "last3d", nn.Conv3d(16, 24, 3, stride=(1, 2, 2)), [(2, 16, 7, 15, 17)], channels_last
    yield "transposed", nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1), [(2, 64, 24, 24)], plain
    yield "transposed3d", nn.ConvTranspose3d(8, 12, 3, 2, 1, output_padding=1, groups=2), [(1, 8, 5, 9, 9)], plain
    yield "fused", nn.Conv2d(32, 48, 3, padding=1), [(2, 32, 20, 20), (2, 48, 20, 20)], fused
    yield "captured", nn.Conv2d(256, 256, 3, padding=1), [(2, 256, 32, 32)], captured


def algorithms():
    yield "direct", nn.Conv2d(256, 256, 3, stride=2, padding=1), [(1, 256, 128, 128)], plain
    yield "winograd", nn.Conv2d(512, 512, 3, padding=1), [(1, 512, 128, 128)], plain
    yield "winograd3d", nn.Conv3d(256, 256, 3, padding=1), [(1, 256, 8, 32, 32)], plain
    yield "fft", nn.Conv2d(16, 16, 33, padding=16), [(1, 16, 256, 256)], plain
    yield "fft3d", nn.Conv3d(4, 4, 15, padding=7), [(1, 4, 48, 48, 48)], plain


def nearly_full(model, x):
    """Its first call, with 32 MB free. The output and the vendor's workspace come from PyTorch's own cache."""
    model(x[:, :, :8, :8])
    torch.cuda.synchronize()
    room = torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
    filler = torch.empty(torch.cuda.mem_get_info()[0] - (32 << 20), dtype=torch.uint8, device="cuda")
    del room
    output = model(x)
    del filler
    torch.cuda.empty_cache()
    return output


def low_memory():
    run = nearly_full if os.environ.get("LD_PRELOAD") else plain
    yield "low_memory", nn.Conv2d(128, 128, 3, padding=1), [(1, 128, 1024, 512)], lambda m, x: run(m, x)[:, :, ::16]


@torch.no_grad()
def main(networks, folder, *types):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = "BENCHMARK" in os.environ
    outputs = {dtype: {} for dtype in types}
    # The values are drawn on the CPU, because rewriting can move the last bit of the GPU's random numbers.
    for name, master, shapes, run in globals()[networks]():
        for parameter in master.parameters():
            parameter.copy_(representable(parameter))
        inputs = [representable(torch.randn(shape)).cuda() for shape in shapes]
        for dtype in types:
            model = nn.Module.to(copy.deepcopy(master), "cuda", getattr(torch, dtype)).eval()
            try:
                outputs[dtype][name] = run(model, *(x.to(getattr(torch, dtype)) for x in inputs)).cpu()
            except RuntimeError as error:
                print(f"refused: {name} {dtype}: {str(error).splitlines()[0]}")
    for dtype in types:
        torch.save(outputs[dtype], f"{folder}/{dtype}.pt")


if __name__ == "__main__":
    with route():
        main(*sys.argv[1:])
