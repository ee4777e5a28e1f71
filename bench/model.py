"""Times a transformer with and without the shim, behind the real vendor and behind the slowed one.

It needs torch and transformers, and the test targets: run scripts/test first.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHIM = str(ROOT / "build/libcmpshim.so")
SLOW_VENDOR = str(ROOT / "build/tests/libslow_vendor.so")
TYPES = ["float16", "bfloat16", "float32"]


def seconds(preload: list[str], card: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        variables = {"LD_PRELOAD": " ".join(preload), "CMPSHIM_CACHE_DIR": folder, "CMPSHIM_ASSUME_CARD": card}
        variables["CMPSHIM_TORCH_ADAPTER"] = "false"
        command = [sys.executable, str(ROOT / "tests/clients/transformer.py"), "qwen3", folder, *TYPES]
        result: dict[str, float] = json.loads(subprocess.check_output(command, env={**os.environ, **variables}))
    return result


def main() -> None:
    print("| vendor | type | without, ms | with cmpshim, ms | speed-up |\n|---|---|---|---|---|")
    for name, behind, card in [("slowed", [SLOW_VENDOR], "50hx"), ("real", [], "none")]:
        without, with_shim = seconds(behind, card), seconds([SHIM, *behind], card)
        for dtype in TYPES:
            before, after = without[dtype] * 1e3, with_shim[dtype] * 1e3
            print(f"| {name} | {dtype} | {before:.1f} | {after:.1f} | {before / after:.2f} |")


if __name__ == "__main__":
    main()
