"""Nsight Compute's options, and the reading of what it prints."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

COUNTED_RANGE = "counted"
CALL_RANGE = "call_number_"

#: In the names of the kernels with which the tuner checks its trials.
TUNERS_OWN = "cmpshim::VerificationParams"

OPCODES = "sass__inst_executed_per_opcode_with_modifier_all"

# With this metric alone, and no pass that looks for the kernel's callees, each kernel runs once. A second pass would
# make ncu save and restore the process's memory around every kernel.
VARIABLES = {"NV_COMPUTE_PROFILER_DISABLE_SW_PRE_PASS": "1"}
COMMON_OPTIONS = [
    *("--clock-control", "none", "--target-processes", "application-only", "--apply-rules", "no"),
    *("--csv", "--page", "raw", "--print-units", "base", "--print-metric-instances", "details"),
]
OPTIONS = [*COMMON_OPTIONS, "--metrics", OPCODES, "--cache-control", "none"]
OPTIONS += ["--nvtx", "--nvtx-include", f"{COUNTED_RANGE}/"]

#: One of the columns that come along lists every instruction of the kernel.
LONGEST_FIELD = 1 << 28


def number(text: str) -> int:
    try:
        return round(float(text.replace(",", "")))
    except ValueError:
        raise ValueError(f"ncu gave {text!r} for a count") from None


def opcode_counts(text: str) -> dict[str, int]:
    """Reads `12 (FFMA: 8; LDG.E: 4)`."""
    total, _, parts = text.removesuffix(")").partition(" (")
    counts = {name: number(count) for name, _, count in (part.partition(": ") for part in parts.split("; ") if part)}
    if sum(counts.values()) != number(total):
        raise ValueError(f"ncu's opcodes do not add up to their total: {text[:200]}")
    return counts


def read_launches(lines: Iterable[str], metric: str = OPCODES) -> Iterator[dict[str, str]]:
    csv.field_size_limit(LONGEST_FIELD)
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        if not row["ID"]:  # the row of units
            continue
        if metric not in row:
            raise ValueError(f"ncu did not collect {metric}")
        yield row


def read_calls(lines: Iterable[str], calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of `calls`, which are in the order of their numbers, that launched kernels; with each kernel's totals."""
    launches: defaultdict[int, defaultdict[str, list[Counter[str]]]] = defaultdict(lambda: defaultdict(list))
    for row in read_launches(lines):
        call = re.search(rf"{CALL_RANGE}(\d+)", " ".join(row.values()))
        if call is None:
            raise ValueError(f"ncu names no call's range for {row['Kernel Name']}")
        if TUNERS_OWN in row["Kernel Name"]:
            raise ValueError(f"a call was tuned while it was counted: {calls[int(call[1])]['call']}")
        launches[int(call[1])][row["Kernel Name"]].append(Counter(opcode_counts(row[OPCODES])))
    if not launches:
        raise ValueError("ncu profiled no kernel")
    return [
        calls[call] | {"kernels": [totals(name, counts) for name, counts in kernels.items()]}
        for call, kernels in launches.items()
    ]


def totals(name: str, launches: list[Counter[str]]) -> dict[str, Any]:
    return {"name": name, "launches": len(launches), "opcodes": sum(launches, Counter())}
