"""The models, with random weights, in the types that they run in on Turing. Each is built on the default device."""

import contextlib
import copy
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.models.transformers.transformer_flux import FluxPosEmbed, FluxTransformerBlock

PROMPT_TOKENS = 1024
FLUX_TEXT_TOKENS, FLUX_PATCHES_PER_SIDE = 512, 64

#: Random weights alone give mild activations. Gains in the norms bring Q and K to this deviation.
SHARPNESS = 2.0
BEFORE_PROJECTION = SHARPNESS * 3**0.5  # a new Linear keeps a third of the variance
#: And they make four channels before each feed-forward layer so many times the rest.
OUTLIER = 100.0

#: Does the same work each time, and returns the output.
Step = Callable[[], Any]
Workload = tuple[torch.nn.Module, Step]


def read_config(name: str) -> Any:
    return json.loads((Path(__file__).parent / "configs" / f"{name}.json").read_text())


def set_gains(model: torch.nn.Module) -> None:
    for name, weight in model.named_parameters():
        if re.search(r"\.([qk]_norm|norm_(added_)?[qk])\.weight$", name):
            weight.fill_(SHARPNESS)
        elif re.search(r"transformer_blocks\.\d+\.norm[12]\.weight$", name):
            weight.fill_(BEFORE_PROJECTION)
        elif re.search(r"\.(norm3|post_attention_layernorm)\.weight$", name):
            weight[7 :: len(weight) // 4] = OUTLIER


def sdxl_unet() -> Workload:
    """One denoising step, with and without the prompt."""
    config = read_config("sdxl-unet")
    model, side = diffusers.UNet2DConditionModel(**config), config["sample_size"]
    latents = torch.randn(2, config["in_channels"], side, side)
    text = BEFORE_PROJECTION * torch.randn(2, 77, config["cross_attention_dim"])
    sizes = torch.tensor([[1024.0, 1024, 0, 0, 1024, 1024]] * 2)
    pooled = torch.randn(2, config["projection_class_embeddings_input_dim"] - 6 * config["addition_time_embed_dim"])
    added, time = {"text_embeds": pooled, "time_ids": sizes}, torch.tensor(500.0, dtype=torch.float32)
    return model, lambda: model(latents, time, text, added_cond_kwargs=added).sample


def sdxl_vae() -> Workload:
    config = read_config("sdxl-vae")
    model, side = diffusers.AutoencoderKL(**config), config["sample_size"] // 8
    latents = torch.randn(1, config["latent_channels"], side, side)
    return model, lambda: model.decode(latents).sample


def flux_block() -> Workload:
    """One of the blocks that keep the image and the text apart. All of them share the rotary table."""
    config = read_config("flux")
    heads, head_dim = config["num_attention_heads"], config["attention_head_dim"]
    width = heads * head_dim
    model, axis = FluxTransformerBlock(width, heads, head_dim), torch.arange(FLUX_PATCHES_PER_SIDE)
    patches = torch.cartesian_prod(axis[:1], axis, axis)
    rotary = FluxPosEmbed(10000, config["axes_dims_rope"])(torch.cat([patches.new_zeros(FLUX_TEXT_TOKENS, 3), patches]))
    inputs = torch.randn(1, len(patches), width), torch.randn(1, FLUX_TEXT_TOKENS, width), torch.randn(1, width)
    return model, lambda: model(*inputs, rotary)[1]


def compiled_flux_block() -> Workload:
    model, step = flux_block()
    model.compile(fullgraph=True)
    return model, step


def qwen3_and_prompt() -> tuple[Any, torch.Tensor]:
    config = transformers.Qwen3Config(**read_config("qwen3-4b"))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    set_gains(model)  # before the prompt fills a cache
    return model, torch.randint(config.vocab_size, (1, PROMPT_TOKENS))


def qwen3_prefill() -> Workload:
    model, prompt = qwen3_and_prompt()
    return model, lambda: model(prompt, use_cache=True, logits_to_keep=1).logits


def qwen3_decode() -> Workload:
    """The token after the prompt."""
    model, prompt = qwen3_and_prompt()
    filled, token = model(prompt, use_cache=True, logits_to_keep=1).past_key_values, prompt[:, :1].clone()

    def step() -> Any:
        # A layer replaces its tensors and never writes to them, so shallow copies keep the prompt's cache as it is.
        cache = copy.copy(filled)
        cache.layers = [copy.copy(layer) for layer in filled.layers]
        return model(token, past_key_values=cache, use_cache=True).logits

    return model, step


BUILDERS: dict[str, tuple[Callable[[], Workload], torch.dtype]] = {
    "sdxl-unet": (sdxl_unet, torch.float16),
    "sdxl-vae": (sdxl_vae, torch.float32),
    "flux-block": (flux_block, torch.float16),
    "flux-compiled": (compiled_flux_block, torch.float16),
    "qwen3-prefill": (qwen3_prefill, torch.float16),
    "qwen3-decode": (qwen3_decode, torch.float16),
}


def build(name: str, device: str) -> Workload:
    builder, dtype = BUILDERS[name]
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)
    try:
        with torch.device(device), torch.no_grad():
            model, step = builder()
            set_gains(model)
    finally:
        torch.set_default_dtype(torch.float32)
    return model.eval(), step


@contextlib.contextmanager
def shared_weights() -> Iterator[None]:
    """Weights of one shape that are made inside become one tensor. The same kernels run, in far less memory."""
    known: dict[torch.Size, torch.nn.Parameter] = {}

    def first_of_its_shape(_module: Any, _name: str, weight: torch.nn.Parameter) -> torch.nn.Parameter:
        return known.setdefault(weight.shape, weight) if weight.ndim > 1 else weight

    with torch.nn.modules.module.register_module_parameter_registration_hook(first_of_its_shape):
        yield
