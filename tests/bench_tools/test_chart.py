"""The README's chart, and the command that draws it."""

import re
import subprocess
from xml.etree import ElementTree

import pytest
from bench import chart

from conftest import ROOT

TABLE = """\
NVIDIA H100 80GB HBM3. Peaks in TFLOPS: HFMA2 130.4, FMUL+FADD 32.8, FFMA 65.6. Copy: 3011 GB/s.

| shape | type | our kernel | TFLOPS | share | pedantic | cuBLAS | our error |
|---|---|---|---|---|---|---|---|
| decode | f16 | f16_split_rows1 | 2.0 | 90.0% of copy | 0.5 | 2.8 | 2.1e-04 |
| square | f16 | f16_half2_128x64 | 80.0 | 60.0% of HFMA2 | 40.0 | 756.8 | 1.1e-03 |
| square | f32 | f32_split_128x64 | 27.2 | 82.8% of FMUL+FADD | - | 50.9 | 1.2e-06 |

| call | added microseconds |
|---|---|
| cublasGemmEx | 0.1 |
"""


def test_the_pedantic_share_follows_from_the_rates():
    assert chart.read_shapes(TABLE) == [chart.Shape("square", "HFMA2", 60, 30), chart.Shape("decode", "copy", 90, 22.5)]


def test_the_table_in_the_docs_can_be_drawn():
    assert "square" in [shape.name for shape in chart.read_shapes((ROOT / "docs/performance.md").read_text())]


def test_the_chart_names_its_figures_and_repeats_byte_for_byte(tmp_path):
    paths = [tmp_path / "first.svg", tmp_path / "second.svg"]
    for path in paths:
        chart.draw(TABLE, path)
    texts = {text.text for text in ElementTree.parse(paths[0]).iterfind(".//{*}text")}
    assert {"square", "decode *", "60%", "30%", "90%", "cmpshim"} <= texts
    assert any("NVIDIA H100 80GB HBM3" in text for text in texts)
    assert set(re.findall(r"#[0-9a-f]{6}\b", paths[0].read_text())) == {chart.TEXT, chart.OURS, chart.PEDANTIC}
    assert paths[0].read_bytes() == paths[1].read_bytes()


def luminance(colour):
    channels = [byte / 255 for byte in bytes.fromhex(colour[1:])]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("page", ["#ffffff", "#0d1117"])
@pytest.mark.parametrize(("colour", "least"), [(chart.TEXT, 4), (chart.OURS, 3), (chart.PEDANTIC, 3)])
def test_each_colour_has_contrast_with_light_and_dark_pages(page, colour, least):
    darker, lighter = sorted([luminance(page), luminance(colour)])
    assert (lighter + 0.05) / (darker + 0.05) >= least


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row has a pedantic figure"),
        (TABLE.replace("60.0% of HFMA2", "most"), "the row of square cannot be read"),
        (TABLE.replace("| 80.0 ", "| 0.0 "), "the row of square cannot be read"),
        (TABLE.partition("\n")[2], "names the GPU"),
        (None, "No such file"),
    ],
)
def test_a_bad_table_is_named_and_the_old_chart_stays(tmp_path, text, cause):
    table, old = tmp_path / "gemm.md", tmp_path / "speed.svg"
    old.write_text("old")
    if text is not None:
        table.write_text(text)
    with pytest.raises(SystemExit, match=cause):
        chart.main([str(table), str(old)])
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
