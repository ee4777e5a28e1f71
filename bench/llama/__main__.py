"""python -m bench.llama PROGRAMS FOLDER: projects the llama.cpp whose programs are in PROGRAMS for each card."""

import argparse
import functools
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..models import ROOT, ncu
from ..models.processes import environment
from ..models.projection import Rates
from .counts import RUNS, Step, read_kernels
from .weights import write_model

#: The tokens of a prompt, those that are generated, and the layers of the longer model. Generation is bound by memory,
#: so it counts both kinds of layer. A prompt is slow to count, and its work hardly depends on the kind.
STEPS = {"generation": (0, 1, 3), "prompt": (512, 0, 2)}
CARDS = "50hx", "40hx", "90hx", "170hx"
#: Each has a card, a precision, and a config. Owners have measured the first two, by patching the source.
ONLY_REWRITTEN = '[[pin]]\nuse = "vendor"\n'
SIDES = {
    "DP2A": ("50hx", "exact", ONLY_REWRITTEN),
    "DP2A and no FFMA": ("50hx", "balanced", ONLY_REWRITTEN),
    **{card: (card, "balanced", "") for card in CARDS},
}


def count(program: Path, scratch: Path, logs: Path, step: str, side: str) -> Step:
    """A plain run comes first, which compiles the PTX, rewrites and tunes."""
    variables = environment()
    if side != "stock":
        card, precision, config = SIDES[side]
        (file := scratch / f"{side}.toml").write_text(config)
        variables = environment(cache_dir=scratch, assume_card=card, precision=precision, config=file)
    variables |= {"GGML_CUDA_DISABLE_GRAPHS": "1"}
    prompt, generated, most_layers = STEPS[step]
    kernels = []
    for layers in 1, most_layers:
        options = "-m", scratch / f"{layers}.gguf", "-p", prompt, "-n", generated, "-fa", 1, "-r", 1, "--no-warmup"
        command = [str(word) for word in (program, *options)]
        if layers == 1:
            subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
        frozen = variables | ncu.VARIABLES | {"CMPSHIM_MODE": "frozen"}
        outputs = []
        for run, ncu_options in RUNS.items():
            log = logs / f"{side} {step} {layers} {run}.csv"
            profiled = ["ncu", *ncu_options, "--log-file", str(log), *command]
            subprocess.run(profiled, env=frozen, check=True, stdout=subprocess.DEVNULL)
            outputs.append(log.read_text().splitlines())
        kernels.append(read_kernels(*outputs))
    return Step(kernels[0], kernels[1], most_layers)


def print_rows(step: str, counts: dict[str, Step], cards: dict[str, Rates]) -> None:
    for side, (card, *_) in SIDES.items():
        stock, ours = (sum(STEPS[step][:2]) / counts[name].seconds(cards[card]) for name in ("stock", side))
        left = " | ".join(f"{count:.3g}" for count in counts[side].throttled())
        label = "all of cmpshim" if side == card else side
        print(
            f"| {step} | {card.upper()} | {label} | {stock:.1f} | {ours:.1f} | {ours / stock:.2f} | {left} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("folder", type=Path, help="for ncu's output")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    machine = json.loads(subprocess.check_output([ROOT / "build/bench/models/rates"]))
    cards = {card: Rates(**rates) for card, rates in machine["cards"].items()}
    print(f"Projected from counts on an {machine['name']}.\n")
    print(
        "| step | card | side | stock, tokens/s | ours, tokens/s | speed-up | DP4A left | tensor multiply-adds left |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        scratch, sides = Path(name), ["stock", *SIDES]
        list(pool.map(lambda layers: write_model(scratch / f"{layers}.gguf", layers), (1, 2, 3)))
        for step in STEPS:
            count_side = functools.partial(count, options.programs / "llama-bench", scratch, options.folder, step)
            print_rows(step, dict(zip(sides, pool.map(count_side, sides), strict=True)), cards)


if __name__ == "__main__":
    main()
