"""Lays the package out as an installed one, whose entry point torch finds: stage.py VERSION FOLDER FILE..."""

import shutil
import sys
from pathlib import Path


def stage(version: str, folder: Path, files: list[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    package, metadata = folder / "cmpshim", folder / f"cmpshim-{version}.dist-info"
    package.mkdir(parents=True)
    for file in files:
        shutil.copy(file, package)
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: cmpshim\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\ncmpshim = cmpshim:install\n")


if __name__ == "__main__":
    stage(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
