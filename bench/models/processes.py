"""Starts workers, with or without the preload, and talks to them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import OTHER_CARD, ROOT, STAND_IN

WORKER = [sys.executable, "-m", f"{__package__}.worker"]


def environment(**settings: object) -> dict[str, str]:
    """With settings, the process runs under the preload, and none of the user's own settings reach it."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CMPSHIM_")}
    variables |= {"LD_PRELOAD": "", "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
    if settings:
        variables |= {f"CMPSHIM_{key.upper()}": str(value) for key, value in settings.items()}
        variables |= {"LD_PRELOAD": str(ROOT / "build/libcmpshim.so"), "XDG_CONFIG_HOME": str(settings["cache_dir"])}
    return variables


def preload_of_stand_in(folder: Path) -> Path:
    """The preload takes the core library that is beside it."""
    home = folder / STAND_IN
    shutil.copytree(ROOT / "build/python", home / "python", dirs_exist_ok=True)
    shutil.copy(ROOT / "build/bench/libturing_core.so", home / "libcmpshim_core.so")
    shutil.copy(ROOT / "build/cmpshim", home)  # for the rewriter's self-test
    return Path(shutil.copy(ROOT / "build/libcmpshim.so", home))


def environment_of(side: str, folder: Path, rewrites: bool) -> dict[str, str]:
    """The table stays in the folder, so that the kernels that are counted are those that were timed."""
    if side == "stock":
        return environment()
    table = folder / ("table" if side == "ours" else f"table-{side}")
    settings = {"mode": "custom", "assume_card": "50hx", "cache_dir": table, "rewrite": "auto" if rewrites else "off"}
    if side == OTHER_CARD:
        settings |= {"assume_card": side, "tune_budget": 0}
    return environment(**settings) | ({"LD_PRELOAD": str(preload_of_stand_in(folder))} if side == STAND_IN else {})


class Process:
    def __init__(self, variables: dict[str, str]) -> None:
        self.child = subprocess.Popen(
            WORKER, cwd=ROOT, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()

    def send(self, *request: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` says why
            print(json.dumps(request), file=self.child.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        """Holds a "result" or an "error"."""
        assert self.child.stdout is not None
        if line := self.child.stdout.readline():
            return dict(json.loads(line))
        return {"error": f"a worker ended with status {self.child.wait()}; its error is above"}

    def ask(self, *request: object) -> Any:
        return ask_at_once([self], *request)[0]


def ask_at_once(processes: Iterable[Process], *request: object) -> list[Any]:
    """Raises only when all have answered, so that the next request finds them in step."""
    asked = list(processes)
    for process in asked:
        process.send(*request)
    answers = [process.receive() for process in asked]
    for answer in answers:
        if "error" in answer:
            raise RuntimeError(answer["error"])
    return [answer["result"] for answer in answers]
