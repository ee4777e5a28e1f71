"""The README's chart, and the command that draws it."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from bench import chart

from conftest import ROOT

RESULTS = ROOT / "bench/results/gemm.json"


def test_the_chart_names_the_saved_figures_and_repeats_byte_for_byte(tmp_path):
    paths = [tmp_path / "first.svg", tmp_path / "second.svg"]
    for path in paths:
        chart.main([str(RESULTS), str(path)])
    results = json.loads(RESULTS.read_text())
    texts = {text.text for text in ElementTree.parse(paths[0]).iterfind(".//{*}text")}
    assert {"square", "llm-decode *", *(f"{row['ours']:.0f}%" for row in results["shapes"])} <= texts
    assert any(results["gpu"] in text for text in texts)
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "Expecting value"), ("{}", "shapes"), ('{"shapes": [{"name": "a"}]}', "ours"), (None, "No such file")],
)
def test_bad_results_are_named_and_the_old_chart_stays(tmp_path, text, cause):
    results, old = tmp_path / "gemm.json", tmp_path / "speed.svg"
    old.write_text("old")
    if text is not None:
        results.write_text(text)
    with pytest.raises(SystemExit, match=cause):
        chart.main([str(results), str(old)])
    assert old.read_text() == "old"


def run(*arguments, python="false"):
    command = ["env", f"PYTHON={python}", ROOT / "bench/run", "--no-build", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("word", "cause"), [("gem", "neither an option nor a part"), ("--out", "needs a folder")])
def test_the_command_refuses_bad_arguments(word, cause):
    done = run(word)
    assert done.returncode == 1
    assert cause in done.stderr


def test_the_main_loops_are_read_from_the_core_library(tmp_path):
    done = run("--out", tmp_path, "loops", python="echo")
    program, library = done.stdout.split()
    assert (ROOT / program).exists()
    assert library == str(ROOT / "build/libcmpshim_core.so")


def test_a_part_runs_alone_and_after_a_failure_keeps_its_last_table(tmp_path):
    done = run("--out", tmp_path, "models", "--", "--jobs", "2", python="echo")
    assert done.returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["models.md"]
    table = (tmp_path / "models.md").read_text()
    assert table.endswith(" --jobs 2\n")

    done = run("--out", tmp_path, "chart", "models")
    assert done.returncode == 1
    assert "these parts failed: chart models" in done.stderr
    assert (tmp_path / "models.md").read_text() == table
