"""Reads the kernels' machine code out of a built library."""

import functools
import os
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([A-Z0-9_]+)([^;]*)")
SECTION = re.compile(r"\] \.text\.(\S+) +PROGBITS +\w+ (\w+) (\w+)")
USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)")


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    target: int | None  # of a branch
    falls_through: bool


@dataclass
class Kernel:
    name: str
    architecture: int
    registers: int = 0
    stack_bytes: int = 0
    shared_bytes: int = 0
    opcodes: Counter[str] = field(default_factory=Counter)
    listing: str = ""  #: only where it was asked for

    @functools.cached_property
    def code(self) -> list[Instruction]:
        code = []
        for address, condition, opcode, rest in INSTRUCTION.findall(self.listing):
            target = int(rest.split()[-1], 16) if opcode == "BRA" else None
            leaves = opcode in ("BRA", "EXIT") and not condition and "," not in rest and ".DIV" not in rest
            code.append(Instruction(int(address, 16), opcode, target, not leaves))
        return code


def tool_path() -> str:
    """PATH, and the place where NVIDIA's pip packages put cuobjdump and nvdisasm."""
    packaged = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    return os.pathsep.join([*map(str, packaged), os.environ.get("PATH", "")])


def output_of(tool: str, *arguments: str | Path, folder: Path | None = None) -> str:
    program = shutil.which(tool, path=tool_path())
    if program is None:
        sys.exit(f"{tool} was not found; pip has nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm, and apt has binutils")
    variables = {**os.environ, "PATH": tool_path()}
    done = subprocess.run([program, *arguments], env=variables, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0 and "does not contain device code" not in done.stderr:
        sys.exit(f"{tool} {arguments[-1]}: {done.stderr.strip()}")
    return done.stdout


def demangled(names: list[str]) -> list[str]:
    return subprocess.check_output(["c++filt"], input="\n".join(names), text=True).splitlines()


def opcodes_in(cubin: Path, architecture: int) -> dict[str, Counter[str]]:
    """By function. Disassembling everything takes minutes, so nvdisasm names one instruction of each opcode.

    From Volta on, an instruction has 128 bits. The low 12 and bit 91 are its opcode.
    """
    image, counts = memoryview(cubin.read_bytes()), {}
    samples: dict[int, tuple[int, int]] = {}
    for name, offset, size in SECTION.findall(output_of("readelf", "--sections", "--wide", cubin)):
        code = list(struct.iter_unpack("<QQ", image[int(offset, 16) :][: int(size, 16)]))
        numbers = [low & 0xFFF | high & 1 << (91 - 64) for low, high in code]
        counts[name] = Counter(numbers)
        samples |= dict(zip(numbers, code, strict=True))
    if not samples:
        return {}
    raw = cubin.with_suffix(".raw")
    raw.write_bytes(b"".join(struct.pack("<QQ", *sample) for sample in samples.values()))
    listed = INSTRUCTION.findall(output_of("nvdisasm", "--binary", f"SM{architecture}", "--no-dataflow", raw))
    names = {number: opcode for number, (_, _, opcode, _) in zip(samples, listed, strict=True)}
    return {
        name: sum((Counter({names[number]: times}) for number, times in count.items()), Counter())
        for name, count in counts.items()
    }


def kernels_in(cubin: Path, architecture: int, listed: re.Pattern[str] | None) -> list[Kernel]:
    usage = USAGE.findall(output_of("cuobjdump", "-res-usage", cubin))
    opcodes = opcodes_in(cubin, architecture)
    if strays := opcodes.keys() - {symbol for symbol, *_ in usage}:
        sys.exit(f"cuobjdump does not list {', '.join(strays)}")
    kernels = {
        symbol: Kernel(
            name.removeprefix("void "), architecture, int(registers), int(stack), int(shared), opcodes[symbol]
        )
        for (symbol, registers, stack, shared), name in zip(usage, demangled([row[0] for row in usage]), strict=True)
    }
    if wanted := [symbol for symbol, kernel in kernels.items() if listed and listed.match(kernel.name)]:
        for function in output_of("cuobjdump", "-sass", "-fun", ",".join(wanted), cubin).split("Function : ")[1:]:
            kernels[function.split(maxsplit=1)[0]].listing = function
    return list(kernels.values())


def read_kernels(library: Path, only: int | None = None, listed: re.Pattern[str] | None = None) -> list[Kernel]:
    """For every architecture, or `only` one. Those whose names match `listed` get their listings too."""
    with tempfile.TemporaryDirectory() as folder:
        output_of("cuobjdump", "-xelf", "all", Path(library).resolve(), folder=Path(folder))
        cubins = {cubin: int(cubin.stem.rpartition("sm_")[2]) for cubin in sorted(Path(folder).glob("*.cubin"))}
        return [
            kernel
            for cubin, architecture in cubins.items()
            if only in (None, architecture)
            for kernel in kernels_in(cubin, architecture, listed)
        ]
