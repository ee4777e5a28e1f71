"""From a kernel's counts and a card's rates to a time."""

import dataclasses
import math
import re
from collections import Counter
from typing import Any

WARP = 32
TENSOR_FAMILIES = "tensor", "tf32", "imma"

#: The family of shim/hardware/rates.hpp whose rate an opcode has. Any other opcode is taken to be free.
FAMILIES = {
    "FFMA": "ffma",
    "FMUL": "fmul_fadd",
    "FADD": "fmul_fadd",
    "HFMA2": "hfma2_mma",
    "HADD2": "hfma2_mma",
    "HMUL2": "hfma2_mma",
    "F2F": "narrow",
    "F2FP": "narrow",
}


def operations_of(opcode: str) -> tuple[str, int] | None:
    """The family of one warp's instruction, and the operations of that family which it does."""
    base, _, modifiers = opcode.partition(".")
    if base.endswith("MMA"):
        shape = re.search(r"(\d+)x(\d+)x(\d+)", modifiers) or re.search(r"\b(16|8)(8)(\d+)", modifiers)
        if shape is None:
            raise ValueError(f"the shape of the tensor-core instruction {opcode} is unknown")
        # Each of four warps executes Hopper's GMMA, and does a quarter of its product.
        products = math.prod(map(int, shape.groups())) // (4 if base.endswith("GMMA") else 1)
        return "imma" if base.startswith("I") else "tf32" if "TF32" in modifiers else "tensor", products
    if base == "IDP":
        return "dp4a" if modifiers.startswith("4A") else "dp2a", WARP
    if base == "HADD2" and "F32" in modifiers:
        return "widen", WARP
    family = FAMILIES.get(base.removesuffix("32I").removesuffix("_"))
    return None if family is None else (family, WARP)


@dataclasses.dataclass(frozen=True)
class Rates:
    operations: dict[str, float]  # a second, by family
    bytes_per_second: float
    launch_seconds: float
    compute_capability: int

    def of(self, family: str) -> float:
        if family != "tf32":
            return self.operations[family]
        # Even with TF32 off, PyTorch's fp32 attention takes three TF32 products where Turing takes one FFMA.
        return 3 * self.operations["ffma"] if self.compute_capability < 80 else self.operations["tensor"] / 2


def bytes_accessed(opcodes: dict[str, int], instructions: str, by_copy_engine: str, most: int) -> int:
    """By the loads or stores that `instructions` matches. Hopper's bulk copies name no size, and count as `most`."""
    if any(opcode.startswith(by_copy_engine) for opcode in opcodes):
        return most
    total = 0
    for opcode, warps in opcodes.items():
        if re.fullmatch(instructions, opcode.partition(".")[0]):
            bits = re.search(r"\.[US]?(8|16|64|128|256)\b", opcode)
            total += warps * WARP * (int(bits[1]) if bits else 32) // 8
    return total


@dataclasses.dataclass(frozen=True)
class Kernel:
    """All of its launches in one call."""

    name: str
    launches: int
    operations: Counter[str]
    bytes: int

    def seconds(self, rates: Rates) -> float:
        arithmetic = sum(count / rates.of(family) for family, count in self.operations.items())
        return self.launches * rates.launch_seconds + max(arithmetic, self.bytes / rates.bytes_per_second)


def operations_in(opcodes: dict[str, int]) -> Counter[str]:
    operations: Counter[str] = Counter()
    for opcode, warps in opcodes.items():
        if found := operations_of(opcode):
            operations[found[0]] += warps * found[1]
    return operations


def kernels_of(call: dict[str, Any]) -> list[Kernel]:
    """Caches are taken to absorb repeated loads: a kernel reads at most the call's inputs and what the others store."""
    stores = [bytes_accessed(kernel["opcodes"], "STG?", "UTMASTG", call["bytes_out"]) for kernel in call["kernels"]]
    kernels = []
    for kernel, stored in zip(call["kernels"], stores, strict=True):
        readable = call["bytes_in"] + sum(stores) - stored
        read = min(readable, bytes_accessed(kernel["opcodes"], "LDG?|LDGSTS", "UTMALDG", readable))
        kernels.append(Kernel(kernel["name"], kernel["launches"], operations_in(kernel["opcodes"]), read + stored))
    return kernels


class Counts:
    """One step of a model."""

    def __init__(self, calls: list[dict[str, Any]]) -> None:
        self.repeats: dict[str, int] = {call["call"]: call["repeats"] for call in calls}
        self.kernels = {call["call"]: kernels_of(call) for call in calls}
        #: Each kernel, with its call and how often that comes.
        self.launched = [
            (kernel, call, self.repeats[call]) for call, kernels in self.kernels.items() for kernel in kernels
        ]

    def launches(self) -> int:
        return sum(repeats * kernel.launches for kernel, _, repeats in self.launched)

    def bytes(self) -> int:
        return sum(repeats * kernel.bytes for kernel, _, repeats in self.launched)

    def operations(self, *families: str) -> int:
        return sum(repeats * kernel.operations[family] for kernel, _, repeats in self.launched for family in families)

    def seconds(self, rates: Rates) -> float:
        return sum(repeats * kernel.seconds(rates) for kernel, _, repeats in self.launched)

    def seconds_of_one(self, call: str, rates: Rates) -> float:
        return sum(kernel.seconds(rates) for kernel in self.kernels[call])


def seconds_in_auto(ours: Counts, stock: Counts, rates: Rates, slowdown: float = 1) -> float:
    """Each call goes to the faster side, with our kernels taking `slowdown` times what the formula gives them."""
    total = 0.0
    for call, repeats in ours.repeats.items():
        theirs = stock.seconds_of_one(call, rates) if call in stock.kernels else math.inf
        total += repeats * min(slowdown * ours.seconds_of_one(call, rates), theirs)
    return total
