"""Finds the vendor libraries that a program in this Python would use."""

import ctypes
import importlib.metadata
import importlib.util
import os
import re
import sys
from pathlib import Path

from .._problem import Skipped

MAJORS = (13, 12)


def package_versions() -> dict[str, str]:
    wanted = re.compile(r"torch|jax|cupy.*|nvidia-(cublas|cudnn)(-cu\d+)?")
    found = ((package.metadata["Name"] or "", package.version) for package in importlib.metadata.distributions())
    return {name: version for name, version in found if wanted.fullmatch(name.lower().replace("_", "-"))}


def packaged_folders() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    homes = (spec and spec.submodule_search_locations) or []
    return sorted(folder for home in homes for folder in Path(home).glob("*/lib"))


def load_cublas(path: str) -> ctypes.CDLL:
    """The one that is named, else PyTorch's, else one from pip, else the system's."""
    if path:
        return ctypes.CDLL(path)
    names = [f"libcublas.so.{major}" for major in MAJORS]
    places = [(name, os.RTLD_NOLOAD) for name in names if "torch" in sys.modules]
    places += [(str(folder / name), 0) for name in names for folder in packaged_folders()]
    for place, mode in [*places, *((name, 0) for name in names)]:
        try:
            return ctypes.CDLL(place, mode)
        except OSError:
            continue
    raise Skipped("no cuBLAS was found; name the application's with --python or --cublas")
