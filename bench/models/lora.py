"""Low-rank adapters, as trainers add them: in fp32, beside frozen layers."""

import re

import torch
from torch import nn

RANK = 16


def adapter_for(layer: nn.Module) -> nn.Sequential:
    if isinstance(layer, nn.Conv2d):
        down = nn.Conv2d(layer.in_channels, RANK, layer.kernel_size, layer.stride, layer.padding, bias=False)
        return nn.Sequential(down, nn.Conv2d(RANK, layer.out_channels, 1, bias=False))
    return nn.Sequential(
        nn.Linear(layer.in_features, RANK, bias=False), nn.Linear(RANK, layer.out_features, bias=False)
    )


def add_lora(model: nn.Module, layers: str, up: float = 0.01) -> list[nn.Parameter]:
    """To the layers whose names match. Returns the weights to train. A new LoRA has an `up` of 0."""
    model.requires_grad_(False)
    weights = []
    for name, layer in list(model.named_modules()):
        if re.search(layers, name):
            layer.lora = adapter_for(layer).to(layer.weight.device, torch.float32)
            nn.init.normal_(layer.lora[1].weight, std=up)
            layer.register_forward_hook(lambda own, inputs, output: output + own.lora(inputs[0]))
            weights += layer.lora.parameters()
    return weights
