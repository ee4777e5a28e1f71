"""ComfyUI loads this as a custom node."""

import os
import sys
from typing import Any

import torch
from aiohttp import web
from comfy import ops
from server import PromptServer
from torch.nn.attention import SDPBackend


class RandomConditioning:
    """Stands for FLUX's text encoders, which take 5 GB and under --lowvram run on the CPU."""

    RETURN_TYPES = ("CONDITIONING",)
    FUNCTION = "make"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {}}

    def make(self) -> tuple[Any]:
        seeded = torch.Generator().manual_seed(0)
        tokens, pooled = torch.randn(1, 256, 4096, generator=seeded), torch.randn(1, 768, generator=seeded)
        return ([[tokens, {"pooled_output": pooled}]],)


async def report(_request: Any) -> Any:
    """The report's file is up to two seconds behind."""
    return web.json_response(sys.modules["cmpshim"].report())


if "TURINGS_ATTENTION" in os.environ:
    ops.SDPA_BACKEND_PRIORITY[:] = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
PromptServer.instance.routes.get("/cmpshim")(report)
NODE_CLASS_MAPPINGS = {"RandomConditioning": RandomConditioning}
