"""chart.py RESULTS CHART: draws the README's chart from the JSON that build/bench/gemm saves."""

import dataclasses
import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# The page shows through, so each colour has enough contrast with both white and near black.
TEXT, OURS, PEDANTIC = "#767676", "#2a8fd8", "#b8782a"
STYLE = {
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "cmpshim",
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], TEXT),
}


@dataclasses.dataclass(frozen=True)
class Shape:
    name: str
    memory_bound: bool
    ours: float  # per cent of the peak
    pedantic: float


def draw(gpu: str, shapes: list[Shape], path: Path) -> None:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(8, 1.4 + 0.36 * len(shapes)), layout="constrained")
        axes = figure.subplots()
        for offset, colour, label, shares in [
            (-0.2, OURS, "cmpshim", [shape.ours for shape in shapes]),
            (0.2, PEDANTIC, "cuBLAS's own HFMA2 kernel (pedantic)", [shape.pedantic for shape in shapes]),
        ]:
            bars = axes.barh([row + offset for row in range(len(shapes))], shares, 0.38, color=colour, label=label)
            axes.bar_label(bars, fmt="{:.0f}%", padding=3, fontsize=8.5)
        axes.set_yticks(range(len(shapes)), [shape.name + " *" * shape.memory_bound for shape in shapes])
        axes.set_ylim(len(shapes) - 0.4, -0.6)
        axes.set_xlim(0, max(100, *(shape.ours + 6 for shape in shapes)))
        axes.set_xlabel("share of the HFMA2 peak, in per cent (* of copy bandwidth)")
        axes.set_title(f"fp16 matrix products, measured on {gpu}", loc="left", fontsize=11)
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def main(arguments: list[str]) -> None:
    if len(arguments) != 2:
        sys.exit(__doc__)
    source, chart = map(Path, arguments)
    try:
        results = json.loads(source.read_text())
        shapes = sorted((Shape(**row) for row in results["shapes"]), key=lambda shape: shape.memory_bound)
        draw(results["gpu"], shapes, chart)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"bench: cannot draw {source}: {error!r}")


if __name__ == "__main__":
    main(sys.argv[1:])
