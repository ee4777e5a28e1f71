"""Reads the kernels' machine code out of a built library."""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([A-Z0-9_]+)([^;]*)")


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
    listing: str
    registers: int
    stack_bytes: int
    shared_bytes: int

    @functools.cached_property
    def opcodes(self) -> Counter[str]:
        return Counter(opcode for _, _, opcode, _ in INSTRUCTION.findall(self.listing))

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


def cuobjdump(options: list[str], library: Path) -> list[tuple[int, str]]:
    """The dump of each machine-code image, with its architecture."""
    program = shutil.which("cuobjdump", path=tool_path())
    if program is None:
        sys.exit("cuobjdump was not found; pip has it as nvidia-cuda-cuobjdump, with nvidia-cuda-nvdisasm")
    done = subprocess.run(
        [program, *options, library],
        env={**os.environ, "PATH": tool_path()},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0 and "does not contain device code" not in done.stderr:
        sys.exit(f"cuobjdump {library}: {done.stderr.strip()}")
    images = re.findall(r"Fatbin elf code:.*?arch = sm_(\d+)(.*?)(?=Fatbin |\Z)", done.stdout, re.DOTALL)
    return [(int(architecture), text) for architecture, text in images]


def demangled(names: list[str]) -> list[str]:
    return subprocess.check_output(["c++filt"], input="\n".join(names), text=True).splitlines()


def read_kernels(library: Path, only: int | None = None) -> list[Kernel]:
    """For every architecture, or `only` one."""
    chosen = [] if only is None else ["-arch", f"sm_{only}"]
    resources = {
        (architecture, name): tuple(map(int, counts))
        for architecture, text in cuobjdump(["-res-usage", *chosen], library)
        for name, *counts in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", text)
    }
    kernels = []
    for architecture, text in cuobjdump(["-sass", *chosen], library):
        for function in text.split("Function : ")[1:]:
            name = function.split(maxsplit=1)[0]
            kernels.append(Kernel(name, architecture, function, *resources[architecture, name]))
    for kernel, name in zip(kernels, demangled([kernel.name for kernel in kernels]), strict=True):
        kernel.name = name.removeprefix("void ")
    return kernels
