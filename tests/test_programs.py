"""The GoogleTest programs, one item for each of their tests, so that one count covers everything."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import BUILD, gtest_results, needs_gpu

PROGRAMS = ["host_tests", "thread_tests", "kernels_on_cpu", "kernels_on_gpu"]


@functools.cache
def names_in(program):
    if not (BUILD / "tests" / program).exists():
        return ["is_built"]
    tests, output = gtest_results(program, "--gtest_list_tests")
    assert tests, output
    return list(tests)


@functools.cache
def results_of(program):
    names = names_in(program)
    shards = min(os.cpu_count(), 4) if program.startswith("kernels") else 1
    filters = ["--gtest_filter=" + ":".join(names[shard::shards]) for shard in range(shards)]
    with ThreadPoolExecutor(shards) as pool:
        return list(pool.map(functools.partial(gtest_results, program), filters))


def items_of(program):
    on_gpu = program == "kernels_on_gpu"
    marks = [pytest.mark.xdist_group(program), *([needs_gpu] if on_gpu else [])]
    twins = set(names_in("kernels_on_cpu")) if on_gpu else ()
    return [
        pytest.param(program, name, marks=marks + [pytest.mark.twin] * (name in twins)) for name in names_in(program)
    ]


@pytest.mark.parametrize(("program", "name"), [item for program in PROGRAMS for item in items_of(program)])
def test(program, name):
    shards = results_of(program)
    result = next((tests[name] for tests, _ in shards if name in tests), None)
    assert result, "the program crashed:\n" + "".join(output for tests, output in shards if not tests)
    assert "failures" not in result, "\n".join(failure["failure"] for failure in result["failures"][:5])
    if result["result"] == "SKIPPED":
        pytest.skip("the program skipped it")
