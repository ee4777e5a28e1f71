"""What tuning cost in a run, projected for a CMP card, and how good its choices were. It works on reports' problems."""

import dataclasses
from typing import Any

Problem = dict[str, Any]


def slowdown(gpu: dict[str, Any], card: dict[str, Any]) -> float:
    """The most by which anything that our kernels use is slower on the card."""
    pipes = (gpu["operations"][family] / card["operations"][family] for family in ("hfma2_mma", "fmul_fadd"))
    return float(max(gpu["bytes_per_second"] / card["bytes_per_second"], *pipes))


@dataclasses.dataclass
class Projection:
    slowdown: float
    #: The report's projections are for the card's rates on this GPU's number of SMs.
    sms_over_the_cards: float

    def pause(self, problem: Problem) -> float:
        """The vendor's runs take what the card's rates give. All other time, the host's too, is slowed as one."""
        runs = problem["trial_runs"].get("vendor", 0)
        here = 1e-6 * runs * problem["us"].get("vendor", 0)
        there = 1e-6 * runs * problem["projected_us"].get("vendor", 0) * self.sms_over_the_cards
        return float(max(problem["tuning_seconds"] - here, 0) * self.slowdown + max(there, here))


def added(before: list[Problem], after: list[Problem]) -> list[Problem]:
    """What a stretch of a run added to each problem that it called. A report only ever appends to its list."""
    stretch = []
    for place, now in enumerate(after):
        then: Problem = before[place] if place < len(before) else {"calls": 0, "tuning_seconds": 0, "trial_runs": {}}
        runs = {name: count - then["trial_runs"].get(name, 0) for name, count in now["trial_runs"].items()}
        if now["calls"] > then["calls"]:
            stretch.append(
                now | {name: now[name] - then[name] for name in ("calls", "tuning_seconds")} | {"trial_runs": runs}
            )
    return stretch


def our_times(problem: Problem) -> dict[str, float]:
    return {name: time for name, time in problem["us"].items() if name != "vendor"}


def class_of(problem: Problem) -> str:
    return str(problem["key"].partition(" among=")[0])


def loss(quick: list[Problem], full: list[Problem]) -> float:
    """How much longer the calls take on quick tuning's best kernels than on full tuning's, by the latter's times."""
    measured = {class_of(problem): our_times(problem) for problem in full}
    chosen = best = 0.0
    for problem in quick:
        own, times = our_times(problem), measured.get(class_of(problem))
        if own and times:
            chosen += problem["calls"] * times.get(min(own, key=own.__getitem__), max(times.values()))
            best += problem["calls"] * min(times.values())
    return chosen / best - 1
