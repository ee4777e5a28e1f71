"""Counts, projects and times whole models. docs/models.md gives the method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

TRAINED = ["sdxl-lora", "qwen3-lora"]
MODELS = ["sdxl-unet", "sdxl-vae", "flux-block", "flux-compiled", "qwen3-prefill", "qwen3-decode", *TRAINED]

#: Our side runs these with rewriting on, since many of their kernels are their own or PyTorch's.
REWRITTEN = ["flux-compiled", *TRAINED]

#: What is counted: PyTorch on the routes that it takes on Turing, without cmpshim and with our kernels forced.
SIDES = ["stock", "ours"]

#: Also counted: the kernels that are predicted for this card, whose slow FMUL and FADD call for others.
OTHER_CARD = "90hx"

#: Also timed: our side on the stand-in of bench/turing.cpp.
STAND_IN = "turing"
