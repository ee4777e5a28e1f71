"""Checks the machine code of built libraries for instructions that CMP cards throttle, and for sm_75's limits.

Usage: audit.py LIBRARY...
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

THROTTLED = re.compile(r"[A-Z]*MMA|IDP|IDP4A|DP4A|DFMA|FFMA\w*")
CARD_ARCHITECTURES = {75, 80, 86}
SM75_SHARED_BYTES = 64 * 1024
OPCODE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+\s+)?([A-Z0-9_]+)", re.MULTILINE)


@dataclass
class Kernel:
    name: str
    architecture: int
    opcodes: Counter[str]
    stack_bytes: int
    shared_bytes: int


def tool_path() -> str:
    """PATH, and the place where NVIDIA's pip packages put cuobjdump and nvdisasm."""
    packaged = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    return os.pathsep.join([*map(str, packaged), os.environ.get("PATH", "")])


def cuobjdump(option: str, library: Path) -> list[tuple[int, str]]:
    """The dump of each machine-code image, with its architecture."""
    program = shutil.which("cuobjdump", path=tool_path())
    if program is None:
        sys.exit("cuobjdump was not found; pip has it as nvidia-cuda-cuobjdump, with nvidia-cuda-nvdisasm")
    done = subprocess.run(
        [program, option, library], env={**os.environ, "PATH": tool_path()}, capture_output=True, text=True, check=False
    )
    if done.returncode != 0 and "does not contain device code" not in done.stderr:
        sys.exit(f"cuobjdump {library}: {done.stderr.strip()}")
    images = re.findall(r"Fatbin elf code:.*?arch = sm_(\d+)(.*?)(?=Fatbin |\Z)", done.stdout, re.DOTALL)
    return [(int(architecture), text) for architecture, text in images]


def demangled(names: list[str]) -> list[str]:
    return subprocess.check_output(["c++filt"], input="\n".join(names), text=True).splitlines()


def read_kernels(library: Path) -> list[Kernel]:
    resources = {
        (architecture, name): (int(stack), int(shared))
        for architecture, text in cuobjdump("-res-usage", library)
        for name, stack, shared in re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:(\d+)", text)
    }
    kernels = []
    for architecture, text in cuobjdump("-sass", library):
        for function in text.split("Function : ")[1:]:
            name = function.split(maxsplit=1)[0]
            kernels.append(
                Kernel(name, architecture, Counter(OPCODE.findall(function)), *resources[architecture, name])
            )
    for kernel, name in zip(kernels, demangled([kernel.name for kernel in kernels]), strict=True):
        kernel.name = name.removeprefix("void ")
    return kernels


def faults_of(kernel: Kernel) -> list[str]:
    faults = []
    if not kernel.name.startswith("cmpshim::"):
        faults.append("is outside namespace cmpshim")
    if not kernel.opcodes:
        faults.append("has no instruction that the audit can read")
    for opcode, count in kernel.opcodes.items():
        allowed = kernel.name.startswith("cmpshim::probe::") or (
            opcode.startswith("FFMA") and "cmpshim::FfmaPolicy" in kernel.name
        )
        if THROTTLED.fullmatch(opcode) and not allowed:
            faults.append(f"holds {count} {opcode}")
    if kernel.architecture in CARD_ARCHITECTURES and (kernel.stack_bytes or kernel.opcodes.keys() & {"LDL", "STL"}):
        faults.append(f"spills ({kernel.stack_bytes} bytes of stack)")
    # All shared memory is static: launch() in kernels/core/intrinsics.cuh asks for no more.
    if kernel.architecture == 75 and kernel.shared_bytes > SM75_SHARED_BYTES:
        faults.append(f"needs {kernel.shared_bytes} bytes of shared memory")
    return [f"sm_{kernel.architecture}: {kernel.name} {fault}" for fault in faults]


def main(libraries: list[str]) -> int:
    kernels = [kernel for library in libraries for kernel in read_kernels(Path(library))]
    faults = [fault for kernel in kernels for fault in faults_of(kernel)] if kernels else ["no machine code was found"]
    print(*faults, f"{len(kernels)} kernels, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
