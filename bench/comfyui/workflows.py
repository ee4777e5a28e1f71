"""Workflows in the form that ComfyUI's server takes. Each ends in the node "save"."""

from typing import Any

Workflow = dict[str, dict[str, Any]]

STEPS = 4


def node(kind: str, **inputs: Any) -> dict[str, Any]:
    return {"class_type": kind, "inputs": inputs}


def sampled(model: str, positive: list[Any], negative: list[Any], cfg: float, vae: list[Any], tiled: bool) -> Workflow:
    options = {"seed": 1, "steps": STEPS, "cfg": cfg, "sampler_name": "euler", "scheduler": "normal", "denoise": 1.0}
    tiles = {"tile_size": 512, "overlap": 64, "temporal_size": 64, "temporal_overlap": 8} if tiled else {}
    return {
        "sampler": node(
            "KSampler", model=[model, 0], positive=positive, negative=negative, latent_image=["latent", 0], **options
        ),
        "decode": node("VAEDecodeTiled" if tiled else "VAEDecode", samples=["sampler", 0], vae=vae, **tiles),
        "save": node("SaveImage", images=["decode", 0], filename_prefix="image"),
    }


def sdxl(
    width: int = 1024,
    height: int = 1024,
    batch: int = 1,
    lora: bool = False,
    control: bool = False,
    tiled: bool = False,
) -> Workflow:
    nodes = {
        "checkpoint": node("CheckpointLoaderSimple", ckpt_name="sdxl.safetensors"),
        "wanted": node("CLIPTextEncode", clip=["checkpoint", 1], text="a lighthouse on a cliff at dawn"),
        "unwanted": node("CLIPTextEncode", clip=["checkpoint", 1], text="blurry"),
        "latent": node("EmptyLatentImage", width=width, height=height, batch_size=batch),
    }
    positive, negative = ["wanted", 0], ["unwanted", 0]
    if lora:
        nodes["lora"] = node(
            "LoraLoaderModelOnly", model=["checkpoint", 0], lora_name="lora.safetensors", strength_model=1.0
        )
    if control:
        nodes["net"] = node("ControlNetLoader", control_net_name="control.safetensors")
        nodes["hint"] = node("EmptyImage", width=512, height=512, batch_size=1, color=0x4080C0)
        span = {"strength": 0.5, "start_percent": 0.0, "end_percent": 1.0}
        nodes["control"] = node(
            "ControlNetApplyAdvanced",
            positive=positive,
            negative=negative,
            control_net=["net", 0],
            image=["hint", 0],
            **span,
        )
        positive, negative = ["control", 0], ["control", 1]
    return nodes | sampled("lora" if lora else "checkpoint", positive, negative, 5.0, ["checkpoint", 2], tiled)


def flux(compiled: bool = False) -> Workflow:
    nodes = {
        "model": node("UNETLoader", unet_name="flux.safetensors", weight_dtype="fp8_e4m3fn"),
        "vae": node("VAELoader", vae_name="flux.safetensors"),
        "prompt": node("RandomConditioning"),
        "latent": node("EmptySD3LatentImage", width=1024, height=1024, batch_size=1),
    }
    if compiled:
        nodes["compiled"] = node("TorchCompileModel", model=["model", 0], backend="inductor")
    return nodes | sampled("compiled" if compiled else "model", ["prompt", 0], ["prompt", 0], 1.0, ["vae", 0], False)
