"""python -m bench.models: measures the parts that are named, and prints the tables of all that the folder holds."""

import argparse
import contextlib
import importlib.metadata
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import MODELS, OTHER_CARD, ROOT, SIDES
from .counting import count
from .results import Results
from .tables import all_tables
from .timing import HealthyTimes, KernelTimes

PARTS = {
    "kernels": "the GPU's time for each side's kernels",
    "healthy": "auto beside stock, and the first run",
    "counts": "executed instructions, by Nsight Compute",
}
PACKAGES = ["torch", "transformers", "diffusers"]
ERRORS = OSError, RuntimeError, ValueError, subprocess.CalledProcessError
START = time.monotonic()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def several(text: str) -> int:
    if int(text) < 2:
        raise argparse.ArgumentTypeError("the noise shows only between two or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.models", description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="of the raw results")
    about = "; ".join(f"{part}: {text}" for part, text in PARTS.items())
    parser.add_argument("--measure", nargs="+", choices=PARTS, default=[], help=about)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    sides = [*SIDES, OTHER_CARD]
    parser.add_argument("--sides", nargs="+", choices=sides, default=sides, help="those to count")
    parser.add_argument("--jobs", type=positive, default=4, help="processes that count at once (%(default)s)")
    parser.add_argument("--copies", type=several, default=2, help="processes of stock, and of auto (%(default)s)")
    parser.add_argument("--seconds", type=float, default=10, help="of rounds for each model (%(default)s)")
    return parser.parse_args()


def describe_machine() -> object:
    try:
        packages = {name: importlib.metadata.version(name) for name in PACKAGES}
    except importlib.metadata.PackageNotFoundError as error:
        raise RuntimeError(f"{sys.executable} needs {', '.join(PACKAGES)}, and lacks {error.name}") from None
    return {"packages": packages, **json.loads(subprocess.check_output([ROOT / "build/bench/models/rates"]))}


class Run:
    """Saves each result as it comes. What fails does not stop the rest."""

    def __init__(self, options: argparse.Namespace, results: Results) -> None:
        self.options, self.results = options, results
        self.failed: list[str] = []

    def save(self, value: object, *name: str) -> None:
        self.results.save(value, *name)
        print(f"{time.monotonic() - START:4.0f} s: {' '.join(name)}", file=sys.stderr)

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except ERRORS as error:
            print(f"bench: {name}: {error}", file=sys.stderr)
            self.failed.append(name)

    def time_models(self) -> None:
        options = self.options
        with contextlib.ExitStack() as stack:
            timers: dict[str, HealthyTimes | KernelTimes] = {}
            if "kernels" in options.measure:
                timers["kernels"] = stack.enter_context(KernelTimes(self.results.folder))
            if "healthy" in options.measure:
                timers["healthy"] = stack.enter_context(HealthyTimes(options.copies, options.seconds))
            for part, timer in timers.items():
                with timer:
                    for model in options.models:
                        with self.attempt(f"{part} {model}"):
                            self.save(timer.measure(model), part, model)

    def count_one(self, model: str, side: str) -> None:
        with self.attempt(f"counts {model} {side}"):
            self.save(count(model, side, self.results.folder), "counts", model, side)

    def measure(self) -> None:
        options = self.options
        self.results.folder.mkdir(parents=True, exist_ok=True)
        # Counting may share the GPU, and would then spoil the probe's rates.
        if set(options.measure) != {"counts"} or self.results.load("machine") is None:
            self.save(describe_machine(), "machine")
        self.time_models()
        if "counts" in options.measure:
            with ThreadPoolExecutor(options.jobs) as pool:
                list(pool.map(lambda job: self.count_one(*job), itertools.product(options.models, options.sides)))


def main() -> None:
    options = parse_options()
    run = Run(options, Results(options.folder))
    try:
        if options.measure:
            run.measure()
        print(all_tables(run.results))
    except ERRORS as error:
        sys.exit(f"bench: {error}")
    if run.failed:
        sys.exit(f"bench: these were not measured: {', '.join(run.failed)}")


if __name__ == "__main__":
    main()
