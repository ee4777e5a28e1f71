"""From a ComfyUI run's reports to the projected cost of tuning."""

import pytest
from bench.comfyui.tuning import Projection, added, loss, slowdown


def problem(key, calls, seconds=0.0, runs=None, **times):
    return {
        "key": key,
        "calls": calls,
        "tuning_seconds": seconds,
        "trial_runs": runs or {},
        "us": times,
        "projected_us": {"vendor": 50_000},
    }


def test_the_slowdown_is_that_of_the_weakest_part():
    def rates(hfma2, fmul, bandwidth):
        return {"operations": {"hfma2_mma": hfma2, "fmul_fadd": fmul}, "bytes_per_second": bandwidth}

    assert slowdown(rates(40, 50, 30), rates(10, 10, 10)) == 5


def test_the_vendors_runs_take_the_cards_time_and_the_rest_is_slowed():
    timed = problem("a", 1, 0.03, {"vendor": 2, "x": 4}, vendor=10_000, x=100)
    assert Projection(6, 2).pause(timed) == pytest.approx(6 * 0.01 + 2 * 0.05 * 2)
    assert Projection(6, 2).pause(problem("a", 1, 0.03, {"x": 4}, x=100)) == pytest.approx(0.18)


def test_an_image_is_charged_only_what_it_added():
    before = [problem("a", 5, 1.0, {"x": 2}), problem("b", 5, 1.0, {"x": 2})]
    stretch = added(before, [before[0], problem("b", 7, 1.5, {"x": 3}), problem("c", 1, 2.0, {"x": 1})])
    assert [(p["key"], p["calls"], p["tuning_seconds"], p["trial_runs"]["x"]) for p in stretch] == [
        ("b", 2, 0.5, 1),
        ("c", 1, 2.0, 1),
    ]


def test_choices_are_judged_by_full_tunings_times_and_weighted_by_calls():
    full = [problem("a among=custom", 1, x=10, y=11), problem("b among=custom", 1, x=100, y=200)]
    quick = [problem("a among=all plan=3", 10, y=1, vendor=0.1), problem("b among=all", 1, x=1)]
    assert loss(quick, full) == pytest.approx(210 / 200 - 1)
