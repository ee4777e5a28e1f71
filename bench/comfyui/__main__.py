"""python -m bench.comfyui CHECKOUT FOLDER: what tuning costs SDXL in a real ComfyUI, projected for a 50HX.

It prints Markdown, and leaves the reports in FOLDER/reports.json.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .server import AS_ON_TURING, BUILD, Server, environment, make_models
from .tuning import Problem, Projection, added, loss, slowdown
from .workflows import sdxl

SMS_OF_A_50HX = 56
IMAGES = {
    "first image, 1024x1024": sdxl(),
    "then 832x1216": sdxl(832, 1216),
    "then 768x768": sdxl(768, 768),
    "then 1024x1024, batch 2": sdxl(batch=2),
    "then 1536x1536": sdxl(1536, 1536),
}


def measure(checkout: Path, models: Path, scratch: Path) -> dict[str, Any]:
    """The report after each image, from three servers that take turns on the GPU."""
    shim, slow_vendor = BUILD / "libcmpshim.so", BUILD / "tests/libslow_vendor.so"
    homes = {name: scratch / name for name in ("quick", "full", "preset")}
    variables = {
        name: environment(homes[name], shim, slow_vendor, assume_card="50hx") for name in ("quick", "preset")
    } | {"full": environment(homes["full"], shim, assume_card="50hx", mode="custom", tune_effort="full")}
    results: dict[str, Any] = json.loads(subprocess.check_output([BUILD / "bench/models/rates"]))
    quick, full, preset = (
        Server(checkout, models, homes[name], variables[name] | {"TURINGS_ATTENTION": "1"}, *AS_ON_TURING)
        for name in homes
    )
    with quick, full, preset:
        tune = [str(BUILD / "cmpshim"), "tune", "sdxl", "--python", sys.executable]
        subprocess.run(tune, env=variables["preset"], stdout=sys.stderr, check=True)
        for name, server in (("preset", preset), ("full", full), ("quick", quick)):
            results[name] = []
            for workflow in itertools.islice(IMAGES.values(), 1 if name == "preset" else None):
                server.run(workflow)
                results[name].append(server.ask("cmpshim"))
    return results


def print_table(results: dict[str, Any]) -> None:
    sms = results["quick"][0]["devices"][0]["sms"]
    projection = Projection(slowdown(results["gpu"], results["cards"]["50hx"]), sms / SMS_OF_A_50HX)

    def row(name: str, stretch: list[Problem]) -> None:
        tuned = [problem for problem in stretch if problem["tuning_seconds"] > 0]
        pauses = [projection.pause(problem) for problem in tuned]
        here = sum(problem["tuning_seconds"] for problem in tuned)
        lost = loss(stretch, results["full"][-1]["problems"])
        print(f"| {name} | {len(tuned)} | {here:.2f} | {sum(pauses):.2f} | {max(pauses, default=0):.2f} | {lost:.1%} |")

    print(f"On an {results['name']}, whose times are slowed {projection.slowdown:.1f} times for the projection.\n")
    print("| image | problems tuned | tuning here, s | projected, s | longest pause, s | kernels slower than full's |")
    print("|---|---|---|---|---|---|")
    lists: list[list[Problem]] = [[], *(report["problems"] for report in results["quick"])]
    for name, (before, after) in zip(IMAGES, itertools.pairwise(lists), strict=True):
        row(name, added(before, after))
    row("first image after `cmpshim tune sdxl`", results["preset"][0]["problems"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of ComfyUI, whose requirements this Python must have")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", type=Path, help="where to keep the random models; by default they are deleted")
    options = parser.parse_args()
    if not (options.checkout / "comfy").is_dir():
        parser.error(f"{options.checkout} is not a checkout of ComfyUI")
    with tempfile.TemporaryDirectory() as scratch:
        models = (options.models or Path(scratch)).resolve()
        make_models(options.checkout, models)
        results = measure(options.checkout, models, Path(scratch))
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "reports.json").write_text(json.dumps(results))
    print_table(results)


if __name__ == "__main__":
    main()
