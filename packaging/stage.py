"""stage.py SOURCE PRINT_ABI TARGET DEPFILE: copies the Python package into the build, and adds its abi.json."""

import shutil
import subprocess
import sys
from pathlib import Path


def stage(source: Path, print_abi: Path, target: Path, depfile: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    inputs = [path for path in source.rglob("[!.]*") if "__pycache__" not in path.parts]
    for file in filter(Path.is_file, inputs):
        place = target / file.relative_to(source)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)
    (target / "cmpshim/abi.json").write_bytes(subprocess.check_output([print_abi.resolve()]))
    target.touch()
    # With the folders, so that a new file is noticed.
    depfile.write_text(f"{target}: " + " ".join(str(path).replace(" ", "\\ ") for path in inputs) + "\n")


if __name__ == "__main__":
    stage(*map(Path, sys.argv[1:]))
