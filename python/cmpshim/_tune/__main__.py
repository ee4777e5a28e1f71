"""python -m cmpshim._tune: reads a request as JSON, and answers with a line of JSON for each of its problems.

The request has `problems`, and may have `cublas`, a library's path. The first line of the answer describes this Python.
"""

import contextlib
import functools
import importlib.util
import json
import os
import sys
from typing import Any

import cmpshim

from .._problem import Problem, Skipped
from .gemm import Cublas
from .libraries import package_versions, packaged_folders

#: One for all problems.
cublas = functools.cache(Cublas)


def run(problem: Problem, cublas_path: str) -> None:
    if problem.op == "gemm":
        cublas(cublas_path).run(problem)
    elif importlib.util.find_spec("torch") is None:
        raise Skipped("this Python has no torch; name the application's with --python")
    else:
        from .._torch import _samples

        _samples.run(problem)


def replay(text: str, cublas_path: str) -> dict[str, Any]:
    before = cmpshim.report()
    try:
        problem = Problem(text)
        run(problem, cublas_path)
    except Exception as error:
        return {"status": "skipped", "cause": str(error).partition("\n")[0] or type(error).__name__}
    after = cmpshim.report()
    calls = [entry["calls"] for entry in before["problems"]] + [0] * len(after["problems"])
    reached = [entry for entry, old in zip(after["problems"], calls) if entry["calls"] > old]  # noqa: B905
    entry = next((entry for entry in reversed(reached) if entry["key"].startswith(problem.op)), None)
    if entry is None or entry["reason"] in ("pin", "no_candidate"):
        return {"status": "vendor"}
    if not entry["us"]:
        return {"status": "skipped", "cause": "it could not be measured; CMPSHIM_LOG=info says why"}
    tuned = after["ops"][problem.op]["tuned"] > before["ops"][problem.op]["tuned"]
    return {"status": "tuned" if tuned else "known", "use": entry["use"], "us": entry["us"]}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.load(sys.stdin)
    about = {"python": sys.executable, "packages": package_versions(), "folders": list(map(str, packaged_folders()))}
    print(json.dumps(about), file=answers, flush=True)
    if request["problems"]:
        with contextlib.suppress(ImportError):
            import torch  # noqa: F401 - it loads its own cuBLAS
    for text in request["problems"]:
        print(json.dumps(replay(text, request.get("cublas", ""))), file=answers, flush=True)


if __name__ == "__main__":
    main()
