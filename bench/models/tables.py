"""The Markdown tables of docs/models.md, from a folder of results."""

import dataclasses
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import Any

from . import MODELS, OTHER_CARD, SIDES, STAND_IN
from .projection import TENSOR_FAMILIES, Counts, Kernel, Rates, seconds_in_auto
from .results import Results
from .timing import speed_over

CARD = "50hx"
HOLDERS_SHOWN = 3

#: The titles come first.
Rows = Iterator[tuple[object, ...]]


@dataclasses.dataclass
class Counted:
    name: str
    sides: dict[str, Counts]
    traces: dict[str, dict[str, Any]] | None

    def in_auto(self, rates: Rates, slowdown: float = 1, card: str = CARD) -> float:
        return seconds_in_auto(self.sides.get(card, self.sides["ours"]), self.sides["stock"], rates, slowdown)

    def formula(self, side: str, gpu: Rates) -> float:
        """For the GPU at hand. The stand-in has only the plain HFMA2."""
        if side != STAND_IN:
            return self.sides[side].seconds(gpu)
        operations = gpu.operations | {"hfma2_mma": gpu.operations["hfma2"]}
        return self.sides["ours"].seconds(dataclasses.replace(gpu, operations=operations))

    def slowdown(self, side: str, gpu: Rates) -> float | None:
        """By which the formula falls short of a side's measured time."""
        trace = (self.traces or {}).get(side)
        return None if trace is None else max(trace["seconds"] / self.formula(side, gpu), 1)

    def ffma_share(self, ffmas: int, rates: Rates) -> float:
        return ffmas / rates.operations["ffma"] / self.in_auto(rates)


def figure(value: float) -> str:
    """Three digits at least, and no exponent unless it is tiny."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def count_rows(models: list[Counted]) -> Rows:
    families = "ffma", "fmul_fadd", "hfma2_mma"
    yield "model", "side", "tensor multiply-adds, 10⁹", "FFMA, 10⁹", "FMUL and FADD, 10⁹", "HFMA2, 10⁹", "GB moved"
    for model in models:
        for side, counts in model.sides.items():
            totals = [counts.operations(*TENSOR_FAMILIES), *map(counts.operations, families), counts.bytes()]
            yield model.name, side, *(figure(total / 1e9) for total in totals)


def throttled_rows(models: list[Counted], card: Rates) -> Rows:
    yield "model", "tensor multiply-adds", "FFMAs' share of our time"
    for model in models:
        ours = model.sides["ours"]
        tensor, share = ours.operations(*TENSOR_FAMILIES), model.ffma_share(ours.operations("ffma"), card)
        yield model.name, f"{tensor:,}", f"{share:.3%}"


def short_name(kernel: Kernel) -> str:
    """Without its result, namespaces and arguments."""
    name = re.sub(r"<unnamed>|\(anonymous namespace\)", "", kernel.name)
    return re.split(r"[<(]", name)[0].split("::")[-1].split()[-1]


def holder_rows(models: list[Counted], card: Rates) -> Rows:
    yield "model", "operation", "kernel", "FFMA, 10⁶", "share of our time"
    for model in models:
        held: Counter[tuple[str, str]] = Counter()
        for kernel, call, repeats in model.sides["ours"].launched:
            held[call.partition(".")[0], short_name(kernel)] += repeats * kernel.operations["ffma"]
        for (operation, name), ffmas in (+held).most_common(HOLDERS_SHOWN):
            yield model.name, f"`{operation}`", f"`{name}`", figure(ffmas / 1e6), f"{model.ffma_share(ffmas, card):.3%}"


def check_rows(models: list[Counted], gpu: Rates) -> Rows:
    yield "model", "side", "kernels counted", "kernels traced", "formula, ms", "measured, ms", "measured over formula"
    for model in models:
        for side, trace in (model.traces or {}).items():
            counts = model.sides.get(side, model.sides["ours"])
            formula, measured = model.formula(side, gpu), trace["seconds"]
            times = figure(1e3 * formula), figure(1e3 * measured), f"{measured / formula:.2f}"
            yield model.name, side, counts.launches(), trace["launches"], *times


def projection_rows(models: list[Counted], cards: dict[str, Rates], gpu: Rates) -> Rows:
    yield "model", "card", "stock, ms", "ours, ms", "speed-up", "at Hopper's share", "at the stand-in's share"
    for model in models:
        slowdowns = [model.slowdown(side, gpu) for side in ("ours", STAND_IN)]
        for name, card in cards.items():
            stock, ours = model.sides["stock"].seconds(card), model.in_auto(card, 1, name)
            slowed = ("-" if by is None else f"{stock / model.in_auto(card, by, name):.1f}" for by in slowdowns)
            yield model.name, name.upper(), figure(1e3 * stock), figure(1e3 * ours), f"{stock / ours:.1f}", *slowed


def healthy_rows(models: dict[str, Any]) -> Rows:
    yield "model", "rounds", "stock, ms", "auto, ms", "speed over stock", "noise"
    for name, result in models.items():
        stock, auto = result["stock"], result["auto"]
        medians = [statistics.median(time for process in group for time in process) for group in (stock, auto)]
        speed = speed_over(stock, auto)
        noise = max(abs(speed_over(group[:1], group[1:]) - 1) for group in (stock, auto))
        times = (figure(1e3 * median) for median in medians)
        yield name, len(stock[0]), *times, f"{speed:.3f}", f"{noise:.3f}"


def first_run_rows(models: dict[str, Any]) -> Rows:
    yield "model", "stock's first step, s", "auto's, s", "tuning, s", "problems tuned", "tuned by a later process"
    for name, result in models.items():
        times = result["first_run"]["stock"], result["first_run"]["auto"], result["tuning_seconds"]
        yield name, *(f"{time:.2f}" for time in times), result["tuned"], result["tuned_when_warm"]


def markdown(title: str, table: Rows) -> str:
    """Empty if the table has no rows."""
    head, *rows = table
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    lines.insert(1, "|---" * len(head) + "|")
    return "\n".join([f"### {title}", "", *lines]) if rows else ""


def all_tables(results: Results) -> str:
    machine = results.load("machine")
    if machine is None:
        raise ValueError(f"{results.folder} holds no results")
    gpu, cards = Rates(**machine["gpu"]), {name: Rates(**rates) for name, rates in machine["cards"].items()}
    counted = []
    for model in MODELS:
        sides = {side: results.load("counts", model, side) for side in (*SIDES, OTHER_CARD)}
        if all(sides[side] for side in SIDES):
            counts = {side: Counts(calls) for side, calls in sides.items() if calls}
            counted.append(Counted(model, counts, results.load("kernels", model)))
    healthy = {model: result for model in MODELS if (result := results.load("healthy", model))}
    parts = [
        f"{machine['name']}, with {', '.join(' '.join(package) for package in machine['packages'].items())}.",
        markdown("Executed instructions", count_rows(counted)),
        markdown(f"What is left for a {CARD.upper()} to throttle", throttled_rows(counted, cards[CARD])),
        markdown("The kernels that hold the most FFMAs", holder_rows(counted, cards[CARD])),
        markdown("The formula on the GPU at hand", check_rows(counted, gpu)),
        markdown("Projections", projection_rows(counted, cards, gpu)),
        markdown("A healthy GPU with a warm table", healthy_rows(healthy)),
        markdown("The first run", first_run_rows(healthy)),
    ]
    return "\n\n".join(filter(None, parts))
