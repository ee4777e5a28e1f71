"""Sends PyTorch's attention, norms, activations and factorisations to cmpshim's kernels where those are faster.

The preload loads this package by itself. Importing it does the same, and never imports torch: the overrides go in
when the application does that.
"""

import sys
from typing import Any

__all__ = ["install", "overrides", "report", "uninstall"]


def install() -> None:
    """Registers the overrides, unless they are registered or the config turns them off. It never raises."""
    try:
        if sys.hexversion < 0x030A0000:
            raise RuntimeError("the adapter needs Python 3.10 or later")
        from ._torch import _adapter

        _adapter.install()
    except Exception as error:
        _give_up(error)


def uninstall() -> None:
    """Gives every operation back to PyTorch. No other thread may be running one."""
    if adapter := sys.modules.get(f"{__name__}._torch._adapter"):
        adapter.uninstall()


def overrides() -> list[str]:
    """The names of the operations that are overridden now."""
    adapter = sys.modules.get(f"{__name__}._torch._adapter")
    return adapter.active_names() if adapter else []


def report(*, problems: bool = True) -> dict[str, Any]:
    """What CMPSHIM_REPORT would hold if the process ended now. Without `problems`, it is cheap to ask often."""
    from ._core import Core

    return Core.shared().report(problems=problems)


def _give_up(error: Exception) -> None:
    try:
        from ._core import warn

        warn(f"PyTorch keeps its own kernels: {error}")
    except Exception:
        pass


if "torch" in sys.modules:
    install()
