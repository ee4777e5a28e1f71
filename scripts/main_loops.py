"""Prints how much of each tiled kernel's main loop is arithmetic, as Markdown.

Usage: main_loops.py LIBRARY [ARCHITECTURE]

The default is sm_75. Where a loop has branches, it takes the shortest way round that does all the products and moves
the next stage, which is the way of aligned operands.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from machine_code import Instruction, Kernel, read_kernels

LEAST_PRODUCTS = 256
ARITHMETIC = {"HFMA2", "HMUL2", "HADD2", "FMUL", "FADD", "FFMA"}
TRANSFERS = {"LDG", "LDGSTS", "STS"}
TILED = re.compile(
    r"cmpshim::(gemm_tiled|conv_(implicit|wgrad)|attention_(tiled|half2)|backward::(score|gradient)_tiles)<"
)


@dataclass(frozen=True)
class Pass:
    """Counts of instructions."""

    products: int = 0
    arithmetic: int = 0
    all: int = 0

    def merit(self) -> tuple[int, int]:
        return self.products, -self.all


def one_pass(loop: list[Instruction], products: set[str]) -> Pass:
    """From a loop's first instruction to its last, by forward branches."""
    ways: dict[int, dict[frozenset[str], Pass]] = {loop[0].address: {frozenset(): Pass()}}
    onward: dict[frozenset[str], Pass] = {}
    for instruction, following in zip(loop, [*loop[1:], loop[0]], strict=True):
        opcode = instruction.opcode
        targets = [instruction.target] if instruction.target is not None else []
        if instruction.falls_through:
            targets.append(following.address)
        onward = {}
        for moved, way in ways.pop(instruction.address, {}).items():
            longer = Pass(way.products + (opcode in products), way.arithmetic + (opcode in ARITHMETIC), way.all + 1)
            keep_better(onward, moved | ({opcode} & TRANSFERS), longer)
        for target in targets:
            for moved, way in onward.items():
                keep_better(ways.setdefault(target, {}), moved, way)
    return max(onward.items(), key=lambda item: (len(item[0]), item[1].merit()))[1] if onward else Pass()


def keep_better(ways: dict[frozenset[str], Pass], moved: frozenset[str], way: Pass) -> None:
    ways[moved] = max(ways.get(moved, way), way, key=Pass.merit)


def main_loops(kernel: Kernel) -> Iterator[Pass]:
    """The innermost loops that hold many of the products of the kernel's own policy."""
    products = {"HFMA2"} if "half2" in kernel.name.lower() else {"FFMA", "FMUL"}
    places = {instruction.address: place for place, instruction in enumerate(kernel.code)}
    previous_end = -1
    for end, instruction in enumerate(kernel.code):
        start = end if instruction.target is None else places[instruction.target]
        if previous_end < start < end:
            way = one_pass(kernel.code[start : end + 1], products)
            if way.products >= LEAST_PRODUCTS:
                previous_end = end
                yield way


def short_name(kernel: Kernel) -> str:
    return kernel.name.replace("cmpshim::", "").rpartition("(")[0].replace(" >", ">")


def main(library: str, architecture: str = "75") -> None:
    kernels = [kernel for kernel in read_kernels(Path(library), int(architecture), TILED) if kernel.listing]
    if not kernels:
        sys.exit(f"{library} has no tiled kernel for sm_{architecture}. Build it with CUDA_ARCHS={architecture}.")
    print(f"| kernel, sm_{architecture} | registers | stack bytes | instructions in the loop | arithmetic |")
    print("|---|---|---|---|---|")
    for kernel in sorted(kernels, key=short_name):
        loops = list(main_loops(kernel))
        sizes = ", ".join(str(way.all) for way in loops)
        shares = ", ".join(f"{way.arithmetic / way.all:.0%}" for way in loops)
        print(f"| `{short_name(kernel)}` | {kernel.registers} | {kernel.stack_bytes} | {sizes} | {shares} |")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
