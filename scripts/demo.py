"""Runs the bundled cuBLAS program under the shim, and shows what was chosen for each shape."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build"
NO_GPU = 77
SHAPES = [
    ("f16", 2048, 1280, 1280),
    ("f16", 512, 12288, 4096),
    ("f16", 4, 12288, 4096),
    ("bf16", 2048, 2048, 2048),
    ("f32", 2048, 2048, 2048),
]
ARGUMENTS = [str(part) for shape in SHAPES for part in shape]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    shapes = [[dtype, f"{m} x {n} x {k}"] for dtype, m, n, k in SHAPES]
    lines = [["type", "m x n x k", *header], *(a + b for a, b in zip(shapes, rows, strict=True))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def milliseconds(microseconds: float | None) -> str:
    return "-" if microseconds is None else f"{microseconds / 1000:.3f}"


def show_projection(cause: str) -> None:
    print(f"No GPU was found ({cause}).")
    print("This is what a CMP 50HX's published rates would choose. The times are projections.\n")
    output = subprocess.check_output([BUILD / "examples/predict", *ARGUMENTS], text=True)
    rows = [line.split() for line in output.splitlines()]
    print_table(
        ["choice", "vendor ms", "chosen ms"],
        [[choice, milliseconds(float(vendor)), milliseconds(float(ours))] for choice, vendor, ours in rows],
    )


def measured_row(problem: dict[str, Any], error: str) -> list[str]:
    times: dict[str, float] = problem.get("us", {})
    ours = min((time for name, time in times.items() if not name.startswith("vendor")), default=None)
    return [problem.get("use", "vendor"), milliseconds(times.get("vendor")), milliseconds(ours), error]


def show_measurement(report: dict[str, Any], errors: list[str]) -> None:
    for device in report.get("devices", []):
        assumed = f", taken for a {report['assume_card']}" if report["assume_card"] else ""
        throttled = "nothing" if device["throttled"] == "healthy" else device["throttled"]
        print(f"{device['name']}{assumed}. Throttled: {throttled}.\n")
    problems = report.get("problems") or [{}] * len(SHAPES)
    rows = [measured_row(problem, error) for problem, error in zip(problems, errors, strict=True)]
    print_table(["choice", "vendor ms", "our best ms", "error"], rows)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        program = subprocess.run(
            [BUILD / "examples/ordinary_gemm", *ARGUMENTS],
            env={**os.environ, "CMPSHIM_REPORT": str(report)},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if program.returncode == NO_GPU:
            show_projection(program.stdout.strip())
            return 0
        if program.returncode == 0:
            show_measurement(json.loads(report.read_text()) if report.exists() else {}, program.stdout.split())
        return program.returncode


if __name__ == "__main__":
    sys.exit(main())
