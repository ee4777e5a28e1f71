"""The variable ROUTE makes PyTorch take the ways that it would on Turing: "efficient" or "math" is then the attention
back end, and cuDNN is off. "default" changes nothing."""

import contextlib
import os

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def route():
    name = os.environ.get("ROUTE", "default")
    if name == "default":
        return contextlib.nullcontext()
    torch.backends.cudnn.enabled = False
    return sdpa_kernel([SDPBackend.MATH, *[SDPBackend.EFFICIENT_ATTENTION] * (name == "efficient")])
