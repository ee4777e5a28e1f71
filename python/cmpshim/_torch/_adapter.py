"""Puts the overrides into PyTorch, and takes them out."""

import atexit
import importlib
import pkgutil
import re
import sys
import timeit
from typing import Any

import torch

from .._core import Core
from . import ops
from ._gradients import DifferentiableOverride
from ._hooks import hook_for
from ._override import Backend, BackEndOverride, Override, Overrides, allocate, trial
from ._plans import Role
from ._untraced import untraced
from .ops import pointwise

OPERATIONS = [
    operation
    for module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}.")
    for operation in importlib.import_module(module.name).OPERATIONS
]
KINDS = {Role.ALONE: Override, Role.FRONT: DifferentiableOverride, Role.BACK_END: BackEndOverride}

installed: Overrides | None = None


def release() -> str:
    found = re.match(r"2\.(\d+)\.\d+", torch.__version__)
    if found is None or int(found[1]) < 5:
        raise RuntimeError(f"torch {torch.__version__} is not supported; cmpshim needs 2.5 or a later 2.x")
    return found[0]


def measure_host_seconds(core: Core) -> float:
    """What this CPU takes to reach Python from the dispatcher, plan an activation, and call the core."""
    silu = pointwise.FUNCTIONS["silu"]

    def kernel(_keys: Any, x: torch.Tensor) -> Any:
        core.description()
        return pointwise.apply(silu, False, x)[0]

    library = torch.library.Library("cmpshim", "FRAGMENT")
    try:
        library.define("calibrate(Tensor x) -> Tensor")
        library.impl("calibrate", untraced(kernel), "CPU", with_keyset=True)
        x, operator = torch.empty(1, dtype=torch.float32, device="cpu"), torch.ops.cmpshim.calibrate.default
        return min(timeit.repeat(lambda: operator(x), number=10, repeat=10)) / 10
    finally:
        library._destroy()


def cuda_backend() -> Backend:
    return Backend(
        "CUDA",
        Core.shared(),
        torch.cuda.device_count,
        torch._C._cuda_getDevice,
        torch.cuda.device,
        torch._C._cuda_getCurrentRawStream,
    )


def share_allocator(core: Core) -> None:
    names = "memoryStats", "getCurrentRawStream", "cudaCachingAllocator_raw_alloc", "cudaCachingAllocator_raw_delete"
    functions = [getattr(torch._C, f"_cuda_{name}", None) for name in names]
    if all(functions):
        core.share_allocator(*functions)
        atexit.register(core.stop_sharing)


def install(backend: Backend | None = None) -> None:
    global installed  # noqa: PLW0603 - it mirrors PyTorch's one dispatcher
    if installed is not None or (backend is None and torch.version.cuda is None):
        return
    backend = backend or cuda_backend()
    if set(backend.core.demands()) == {"none"}:
        return
    backend.core.connect(release().encode(), trial, allocate)
    if "comfy.options" in sys.modules:
        backend.core.set_application(b"comfyui")
    if backend.key == "CUDA":
        share_allocator(backend.core)
    installed = Overrides(backend, measure_host_seconds(backend.core))
    try:
        for operation in OPERATIONS:
            if hook := hook_for(operation.name, backend.key):
                override = installed.members[operation.name] = KINDS[operation.role](operation, hook, installed)
                hook.attach(untraced(override))
    except BaseException:
        uninstall()
        raise


def uninstall() -> None:
    global installed  # noqa: PLW0603
    if installed is None:
        return
    installed.backend.core.stop_sharing()
    for override in installed.members.values():
        override.active = False
        override.hook.detach()
    installed = None


def active_names() -> list[str]:
    return [name for name, override in installed.members.items() if override.active] if installed else []
