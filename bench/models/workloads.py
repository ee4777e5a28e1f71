"""The models, with random weights, in the types that they run in on Turing. Each is built on the default device."""

import contextlib
import copy
import functools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.models.transformers.transformer_flux import FluxPosEmbed, FluxTransformerBlock

from .lora import add_lora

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


def sdxl_unet(batch: int = 2) -> Workload:
    """One denoising step, with and without the prompt."""
    config = read_config("sdxl-unet")
    model, side = diffusers.UNet2DConditionModel(**config), config["sample_size"]
    latents = torch.randn(batch, config["in_channels"], side, side)
    text = BEFORE_PROJECTION * torch.randn(batch, 77, config["cross_attention_dim"])
    sizes = torch.tensor([[1024.0, 1024, 0, 0, 1024, 1024]] * batch)
    pooled = torch.randn(batch, config["projection_class_embeddings_input_dim"] - 6 * config["addition_time_embed_dim"])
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


def lora_step(model: torch.nn.Module, layers: str, loss: Step) -> Workload:
    """Both passes, under autocast and with the loss scaled, but no optimizer. The model must checkpoint its blocks."""
    weights = add_lora(model, layers)

    def gradients(scale: int) -> Any:
        model.train()
        with torch.autocast(weights[0].device.type, torch.float16):
            scaled = scale * loss()
        return torch.autograd.grad(scaled, weights)

    @functools.cache
    def loss_scale() -> int:
        """As a GradScaler would settle on. Training skips a step that overflows, so its speed says nothing."""
        for scale in (8**power for power in range(5, -1, -1)):
            if torch.cat([gradient.flatten() for gradient in gradients(scale)]).isfinite().all():
                return int(scale)
        raise RuntimeError("the gradients overflow at any loss scale")

    return model, lambda: gradients(loss_scale())[0]


def sdxl_lora() -> Workload:
    """On one image. The LoRA covers attention's projections and the residual blocks' convolutions."""
    model, predict = sdxl_unet(batch=1)
    model.enable_gradient_checkpointing()
    # Through random blocks with sharp attention, the gradient would otherwise grow by 10^8.
    for name, weight in model.named_parameters():
        if re.search(r"\.(to_out\.0|ff\.net\.2)\.", name):
            weight.mul_(0.1)
    return lora_step(model, r"\.(to_[qkv]|to_out\.0|conv[12])$", lambda: predict().float().square().mean())


def qwen3_lora() -> Workload:
    """On a text with some padding, so that PyTorch has a fused back end for it on Turing."""
    model, text = qwen3_and_prompt()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    mask = (torch.arange(PROMPT_TOKENS) < PROMPT_TOKENS - 8)[None]
    return lora_step(model, r"_proj$", lambda: model(text, attention_mask=mask, labels=text, use_cache=False).loss)


BUILDERS: dict[str, tuple[Callable[[], Workload], torch.dtype]] = {
    "sdxl-unet": (sdxl_unet, torch.float16),
    "sdxl-vae": (sdxl_vae, torch.float32),
    "flux-block": (flux_block, torch.float16),
    "flux-compiled": (compiled_flux_block, torch.float16),
    "qwen3-prefill": (qwen3_prefill, torch.float16),
    "qwen3-decode": (qwen3_decode, torch.float16),
    "sdxl-lora": (sdxl_lora, torch.float16),
    "qwen3-lora": (qwen3_lora, torch.float16),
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
