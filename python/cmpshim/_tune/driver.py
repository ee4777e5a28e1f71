"""GPU memory straight from the driver, for applications that have no PyTorch."""

import contextlib
import ctypes
import functools
import random
import struct
from collections.abc import Callable
from typing import Any

from .._problem import Skipped

SIZES = {"f16": 2, "bf16": 2, "f32": 4}


def call(library: ctypes.CDLL, name: str, *arguments: Any) -> None:
    """Every parameter that these libraries take fits a register, so each number goes as 64 bits."""
    status = library[name](*(ctypes.c_int64(value) if isinstance(value, int) else value for value in arguments))
    if status != 0:
        raise Skipped("there is too little GPU memory" if name == "cuMemAlloc_v2" else f"{name} gave status {status}")


def made_by(create: Callable[..., None], name: str, *arguments: Any) -> int:
    result = ctypes.c_int64()
    create(name, ctypes.byref(result), *arguments)
    return result.value


@functools.cache
def normal_values(dtype: str) -> bytes:
    """A prime number of them, which lines up with no row when it is repeated."""
    generator = random.Random(0)
    values = [generator.gauss(0, 0.25) for _ in range(65521)]
    if dtype == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    return struct.pack(f"<{len(values)}{'e' if dtype == 'f16' else 'f'}", *values)


class Driver:
    def __init__(self) -> None:
        self.call = functools.partial(call, ctypes.CDLL("libcuda.so.1"))
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", made_by(self.call, "cuDevicePrimaryCtxRetain", 0))

    def allocate(self, held: contextlib.ExitStack, size: int, pattern: bytes = b"") -> int:
        address = made_by(self.call, "cuMemAlloc_v2", size)
        held.callback(self.call, "cuMemFree_v2", address)
        done = min(len(pattern), size)
        self.call("cuMemcpyHtoD_v2", address, pattern, done)
        while 0 < done < size:
            self.call("cuMemcpyDtoD_v2", address + done, address, min(done, size - done))
            done *= 2
        return address
