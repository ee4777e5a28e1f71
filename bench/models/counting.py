"""Runs a model under Nsight Compute."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from . import REWRITTEN, ROOT, ncu
from .processes import WORKER, environment_of


def count(model: str, side: str, folder: Path) -> list[dict[str, Any]]:
    if shutil.which("ncu") is None:
        raise RuntimeError("ncu is not in PATH. It comes with the CUDA toolkit, as Nsight Compute")
    # Both stay behind after a failure.
    log, marks = (folder / f"ncu-{model}-{side}.{suffix}" for suffix in ("log", "calls"))
    command = ["ncu", *ncu.OPTIONS, "--log-file", str(log), *WORKER, json.dumps(["mark_calls", model, str(marks)])]
    # Trials would be counted too, and timed under the profiler. What the table lacks gets its predicted kernel.
    variables = environment_of(side, folder, model in REWRITTEN) | ncu.VARIABLES | {"CMPSHIM_TUNE_BUDGET": "0"}
    done = subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.DEVNULL, check=False)
    lines = log.read_text().splitlines() if log.exists() else []
    if done.returncode != 0:
        errors = " ".join(line for line in lines if line.startswith("==ERROR=="))
        raise RuntimeError(f"ncu ended with status {done.returncode}. {errors}")
    calls = ncu.read_calls(lines, json.loads(marks.read_text()))
    log.unlink()
    marks.unlink()
    return calls
