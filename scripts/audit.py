"""Checks the machine code of built libraries for instructions that CMP cards throttle, and for sm_75's limits.

Usage: audit.py LIBRARY...
"""

import re
import sys
from pathlib import Path

from machine_code import Kernel, read_kernels

THROTTLED = re.compile(r"[A-Z]*MMA|IDP|IDP4A|DP4A|DFMA|FFMA\w*")
CARD_ARCHITECTURES = {75, 80, 86}
SM75_SHARED_BYTES = 64 * 1024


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
