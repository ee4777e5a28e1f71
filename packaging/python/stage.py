"""Copies files into a fresh folder, at their places below another: stage.py FROM TO FILE..."""

import shutil
import sys
from pathlib import Path


def stage(source: Path, target: Path, files: list[str]) -> None:
    shutil.rmtree(target, ignore_errors=True)
    for file in files:
        place = target / Path(file).resolve().relative_to(source.resolve())
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place)


if __name__ == "__main__":
    stage(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
