"""The core library's C functions. interpose/torch/abi.hpp describes them."""

import contextlib
import ctypes
import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

FILE = "libcmpshim_core.so"

#: The build has written it from the core's own declarations.
DESCRIPTION = Path(__file__).with_name("abi.json").read_bytes()
ABI: dict[str, Any] = json.loads(DESCRIPTION)

RAN, CANNOT_GAIN = map(ABI["statuses"].index, ("ran", "cannot_gain"))

Result = ctypes.POINTER(ctypes.c_int64)
Trial = ctypes.CFUNCTYPE(None, ctypes.py_object, Result)
Allocate = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_size_t, Result)


class RunResult(ctypes.Structure):
    _fields_ = (("status", ctypes.c_uint8), ("gain", ctypes.c_double))


def find_library() -> Path:
    """The preload's own core, so that both count and tune as one. Else the one of this package's build."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            if line.endswith("/libcmpshim.so\n"):
                return Path(line[line.index("/") : -1]).with_name(FILE)
    return Path(__file__).resolve().parents[2] / FILE


class Core:
    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))

        def function(name: str, result: Any, *parameters: Any) -> Any:
            found = library[f"cmpshim_torch_{name}"]
            found.restype, found.argtypes = result, parameters
            return found

        text, size = ctypes.c_char_p, ctypes.c_size_t
        self.description = function("description", ctypes.c_void_p)
        if ctypes.string_at(self.description()) != DESCRIPTION:
            raise RuntimeError(f"{path} is from another build than {Path(__file__).parent}")
        self.connect = function("connect", None, text, Trial, Allocate)
        self.set_application = function("set_application", None, text)
        self.share_allocator = function("share_allocator", None, *[ctypes.py_object] * 4)
        self.stop_sharing = function("stop_sharing", None)
        self.run = function("run", RunResult, text, ctypes.c_void_p, ctypes.c_double, ctypes.py_object)
        self.decline = function("decline", None, ctypes.c_int, ctypes.c_int)
        self._demands = function("demands", ctypes.c_int, text)
        self._log = function("log", ctypes.c_int, ctypes.c_int, text)
        self._report = function("report", size, ctypes.c_int, text, size)
        self._parse = function("parse", size, text, text, size)

    @staticmethod
    @functools.cache
    def shared() -> "Core":
        return Core(find_library())

    def demands(self) -> list[str]:
        """By operation. From the config that calls have met, or before the first, from the config as it is now."""
        numbers = ctypes.create_string_buffer(len(ABI["ops"]))
        self._demands(numbers)
        return [ABI["demands"][number] for number in numbers.raw]

    def log(self, text: str, *, warning: bool) -> None:
        self._log(1 if warning else 2, text.encode(errors="replace"))

    def report(self, *, problems: bool) -> dict[str, Any]:
        return json_from(functools.partial(self._report, problems))

    def parse(self, problem: str) -> dict[str, Any]:
        return json_from(functools.partial(self._parse, problem.encode()))


def json_from(copy: Callable[[Any, int], int]) -> dict[str, Any]:
    text = ctypes.create_string_buffer(1 << 14)
    while (size := copy(text, len(text) - 1)) >= len(text):
        text = ctypes.create_string_buffer(2 * size)
    result: dict[str, Any] = json.loads(text.value or b"{}")
    return result


@functools.cache
def warn(text: str) -> None:
    """Says each text once, on one line."""
    text = " ".join(text.split())[:400]
    try:
        Core.shared().log(text, warning=True)
    except Exception:
        if os.environ.get("CMPSHIM_LOG", "").lower() != "off" and sys.stderr is not None:
            print(f"cmpshim: warning: {text}", file=sys.stderr)
