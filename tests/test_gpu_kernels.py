"""The long runs of the kernels' own tests: 10,000 random problems, and every kernel under compute-sanitizer.

Run with -s to see the figures. PROBLEM_SEED chooses another series of problems, and PROBLEMS another count.
"""

import os
import re
import shutil
import subprocess
from subprocess import PIPE, STDOUT

import pytest

from conftest import BUILD, ROOT, needs_gpu

pytestmark = needs_gpu

PROGRAM = BUILD / "tests/kernels_on_gpu"

#: The named cases that take the range guard through its repairs and its second pass.
GUARD_CASES = [
    "one_tiny_output",
    "one_overflowing_output",
    "small_then_large",
    "large_meets_zero",
    "lost_in_narrowing",
    "rows_of_zeros",
    "columns_of_zeros",
    "one_inf",
]
SHARES = 3
SANITIZED = {
    **{
        f"problems{i}": ("Properties.EveryKernel*", {"PROBLEM_FIRST": i, "PROBLEM_STEP": SHARES}) for i in range(SHARES)
    },
    "tuning": ("Properties.Tuning*:Verifying*", {"PROBLEM_ROUNDS": 1}),
    "shared_keys": ("*SharedKeys*/ordinary:*SharedKeys*/huge", {}),
    "guard": (":".join(f"*/{name}*" for name in GUARD_CASES), {}),
}


def run(test_filter, under=(), **variables):
    """Returns the program's output, and how many problems it has counted."""
    command = [*under, PROGRAM, f"--gtest_filter={test_filter}", "--gtest_brief=1"]
    env = os.environ | {name: str(value) for name, value in variables.items()}
    lines = []
    with subprocess.Popen(command, env=env, cwd=ROOT, stdout=PIPE, stderr=STDOUT, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    output = "".join(lines)
    assert process.returncode == 0
    assert re.search(r"PASSED  \] [1-9]", output)
    return output, sum(map(int, re.findall(r"^\w+: (\d+) problems", output, re.MULTILINE)))


def test_random_problems_stay_within_their_bounds():
    count = int(os.environ.get("PROBLEMS", "10000"))
    assert run("Properties.EveryKernel*", PROBLEMS=count)[1] == count


@pytest.mark.parametrize("part", SANITIZED)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(tool, part):
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if sanitizer is None:
        pytest.skip("compute-sanitizer is not installed")
    # cuFFT's and cuSOLVER's kernels are not ours to check for races, but they must keep within the memory that we give.
    options = ["--padding=256"] if tool == "memcheck" else ["--kernel-name=kns=cmpshim"]
    under = [sanitizer, f"--tool={tool}", "--error-exitcode=2", "--print-limit=8", *options]
    tests, share = SANITIZED[part]
    output, problems = run(tests, under, EXACT_ALLOCATIONS=1, PROBLEM_SMALL=1, PROBLEM_THREADS=1, **share)
    assert (problems > 0) == part.startswith("problems")
    assert re.search(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards", output)
