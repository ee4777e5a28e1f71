"""python weights.py FOLDER, in a checkout of ComfyUI: writes models of random weights into FOLDER/models.

ComfyUI's own classes give the shapes. SDXL, its ControlNet and the VAEs are whole. FLUX has its real widths, and
three blocks.
"""

import math
import os
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

Weights = dict[str, torch.Tensor]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SDXL: dict[str, Any] = {
    "use_checkpoint": False,
    "image_size": 32,
    "in_channels": 4,
    "use_spatial_transformer": True,
    "legacy": False,
    "num_classes": "sequential",
    "adm_in_channels": 2816,
    "model_channels": 320,
    "num_res_blocks": [2, 2, 2],
    "channel_mult": [1, 2, 4],
    "transformer_depth": [0, 0, 2, 2, 10, 10],
    "transformer_depth_middle": 10,
    "transformer_depth_output": [0, 0, 0, 2, 2, 2, 10, 10, 10],
    "use_linear_in_transformer": True,
    "context_dim": 2048,
    "num_head_channels": 64,
}
FLUX: dict[str, Any] = {
    "in_channels": 16,
    "out_channels": 16,
    "patch_size": 2,
    "vec_in_dim": 768,
    "context_in_dim": 4096,
    "hidden_size": 3072,
    "mlp_ratio": 4.0,
    "num_heads": 24,
    "depth": 1,
    "depth_single_blocks": 2,
    "axes_dim": [16, 56, 56],
    "theta": 10000,
    "qkv_bias": True,
    "guidance_embed": True,
}
VAE: dict[str, Any] = {
    "double_z": True,
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 128,
    "ch_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "attn_resolutions": [],
}


def random_weights(model: torch.nn.Module, dtype: torch.dtype = torch.float16) -> Weights:
    """Each layer keeps the size of its input."""

    def values(name: str, shape: torch.Size) -> torch.Tensor:
        noise = torch.randn(shape, device=DEVICE)
        if len(shape) > 1:
            return noise / math.sqrt(math.prod(shape[1:]))
        return 0.02 * noise + (0 if name.endswith("bias") else 1)

    return {name: values(name, tensor.shape).to(dtype).cpu() for name, tensor in model.state_dict().items()}


def prefixed(prefix: str, weights: Weights) -> Weights:
    return {prefix + name: tensor for name, tensor in weights.items()}


def lora_for(unet: Weights) -> Weights:
    rank, lora = 16, {}
    for name, weight in unet.items():
        if name.endswith(("to_q.weight", "to_v.weight")):
            key = "lora_unet_" + name.removesuffix(".weight").replace(".", "_")
            lora[f"{key}.lora_down.weight"] = (torch.randn(rank, weight.shape[1]) / math.sqrt(weight.shape[1])).half()
            lora[f"{key}.lora_up.weight"] = (torch.randn(weight.shape[0], rank) / rank).half()
    return lora


def main(folder: Path) -> None:
    sys.path.insert(0, os.getcwd())
    from comfy.cli_args import args

    args.cpu = DEVICE == "cpu"
    from comfy import ops, sdxl_clip, supported_models
    from comfy.cldm.cldm import ControlNet
    from comfy.ldm.flux.model import Flux
    from comfy.ldm.models.autoencoder import AutoencoderKL
    from comfy.ldm.modules.diffusionmodules.model import Decoder
    from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel

    def save(name: str, weights: Weights) -> None:
        path = folder / "models" / f"{name}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({key: tensor.contiguous() for key, tensor in weights.items()}, path)

    torch.manual_seed(0)
    with torch.device("meta"):
        unet, control = UNetModel(**SDXL, out_channels=4), ControlNet(**SDXL, hint_channels=3)
        clip, flux = sdxl_clip.SDXLClipModel(device="meta"), Flux(**FLUX, operations=ops.disable_weight_init)
        vae, flux_decoder = AutoencoderKL(ddconfig=VAE | {"z_channels": 4}, embed_dim=4), Decoder(**VAE, z_channels=16)

    denoiser = random_weights(unet)
    encoders = supported_models.SDXL(SDXL).process_clip_state_dict_for_saving(random_weights(clip))
    save("loras/lora", lora_for(denoiser))
    save(
        "checkpoints/sdxl",
        prefixed("model.diffusion_model.", denoiser) | prefixed("first_stage_model.", random_weights(vae)) | encoders,
    )
    save("controlnet/control", random_weights(control))
    save("diffusion_models/flux", random_weights(flux, torch.float8_e4m3fn))
    save("vae/flux", prefixed("decoder.", random_weights(flux_decoder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
