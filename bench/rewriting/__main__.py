"""python -m bench.rewriting: what rewriting leaves and costs, assuming a 50HX."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..models import ROOT, ncu
from ..models.processes import environment

WORKER = [sys.executable, "-m", f"{__package__}.worker"]
PINNED_OFF = 'torch_adapter = false\n[[pin]]\nuse = "vendor"\n'


def ask(folder: Path, rewrite: str, part: str, *launcher: str, card: str = "50hx") -> Any:
    """A start is as a user's, but for tuning. In all else our own kernels are pinned off."""
    variables = environment(
        cache_dir=folder,
        **({"tune_budget": 0} if part == "start" else {"config": folder / "config.toml"}),
        report=folder / "report.json",
        assume_card=card,
        rewrite=rewrite,
    )
    output = subprocess.check_output([*launcher, *WORKER, part], cwd=ROOT, env=variables | ncu.VARIABLES, text=True)
    return json.loads(output.splitlines()[-1])


def ffma_by_kernel(folder: Path, rewrite: str) -> dict[str, Counter[str]]:
    log = folder / f"{rewrite}.log"
    calls = ask(folder, rewrite, "marks", "ncu", *ncu.OPTIONS, "--print-kernel-base", "mangled", "--log-file", str(log))
    found: dict[str, Counter[str]] = {call["call"]: Counter() for call in calls}
    for call in ncu.read_calls(log.read_text().splitlines(), calls):
        for kernel in call["kernels"]:
            found[call["call"]][kernel["name"]] += sum(
                count for name, count in kernel["opcodes"].items() if name.startswith("FFMA")
            )
    return found


def instructions_of(kernel: str, folder: Path) -> Counter[str]:
    """In its rewritten code, from the cache. Empty if that has no such kernel."""
    for image in (folder / "kernels").iterdir():
        if f".text.{kernel}\0".encode() in (contents := image.read_bytes()):
            cubin = folder / "kernel.cubin"
            cubin.write_bytes(contents[contents.index(b"\x7fELF") :])
            listing = subprocess.check_output(["cuobjdump", "--dump-sass", "--function", kernel, cubin], text=True)
            return Counter(re.findall(r"\b(FFMA|FMUL)\b", listing))
    return Counter()


def print_counts(folder: Path) -> None:
    """Under ncu, some of NVIDIA's libraries load kernels past our hooks. Those are read from a plain run's cache."""
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(ask, folder, "auto", "marks")
        stock, ours = pool.map(lambda rewrite: ffma_by_kernel(folder, rewrite), ("off", "auto"))
    plain.result()
    print("| work | executed FFMAs that are left | most are in |\n|---|---|---|")
    for name, left in ours.items():
        total, worst = stock[name].total(), (+left).most_common(2)
        if left == stock[name]:
            codes = ((kernel, instructions_of(kernel, folder)) for kernel, _ in worst)
            parts = [
                f"`{kernel[:70]}`, rewritten, holds {n['FFMA']} FFMA and {n['FMUL']} FMUL" for kernel, n in codes if n
            ]
        else:
            parts = [f"`{kernel[:70]}` ({count / total:.1%})" for kernel, count in worst]
        share = "not counted" if left == stock[name] and parts else f"{left.total() / total:.1%}"
        print(f"| {name} | {share} | {', '.join(parts)} |")


def print_times(folder: Path) -> None:
    stock, ours = (ask(folder, rewrite, "times") for rewrite in ("off", "auto"))
    print("| work | stock, µs | rewritten, over stock |\n|---|---|---|")
    for name, seconds in stock.items():
        print(f"| {name} | {1e6 * seconds:.0f} | {ours[name] / seconds:.2f} |")


def print_start(folder: Path) -> None:
    print("| first step of SDXL | seconds | of them in cmpshim's hooks | memory, MB | modules |\n|---|---|---|---|---|")
    # The first run also brings the libraries into the page cache.
    runs = (
        ("healthy card, off", "off", "none"),
        ("healthy card", "auto", "none"),
        ("off", "off", "50hx"),
        ("cold cache", "auto", "50hx"),
        ("warm cache", "auto", "50hx"),
    )
    for name, rewrite, card in runs:
        cost, report = ask(folder, rewrite, "start", card=card), json.loads((folder / "report.json").read_text())
        seconds = f"{cost['seconds']:.2f} | {report['rewriting_seconds']:.3f}"
        print(f"| {name} | {seconds} | {cost['megabytes']:.0f} | {report['rewrite']['modules']} |")


def main() -> None:
    parts = {"counts": print_counts, "times": print_times, "start": print_start}
    parser = argparse.ArgumentParser("python -m bench.rewriting", description=__doc__)
    parser.add_argument("--measure", nargs="+", choices=parts, default=list(parts))
    for part in parser.parse_args().measure:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "config.toml").write_text(PINNED_OFF)
            parts[part](Path(folder))
        print(flush=True)


if __name__ == "__main__":
    main()
