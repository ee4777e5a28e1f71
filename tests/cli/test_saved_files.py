"""Env files, presets and exported tables as people save them, and the tables that an earlier release has stored."""

import json
import os
import shutil

import pytest

from conftest import ROOT

STORED = ROOT / "tests/data/format_1"
EXPORT = (STORED / "export.jsonl").read_text()
CUBLAS = "sm75-56sm-ffma+tensor-cublas13.1.0-5d1c07e2"
HEADER = "op,name,dtypes,problem"


def test_stored_tables_of_format_1_open_whole_and_stay_as_they_are(cmpshim):
    shutil.copytree(STORED, cmpshim.cache)
    exported = cmpshim("table", "export")
    assert (sorted(exported.stdout.splitlines()), exported.stderr) == (sorted(EXPORT.splitlines()), "")
    assert len(cmpshim.json("table", "list")) == 10
    assert cmpshim.json("table", "import", STORED / "export.jsonl") == {"added": 0, "kept": 10}
    for file in STORED.iterdir():
        assert (cmpshim.cache / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_an_export_of_format_1_gives_its_tables_back(cmpshim, end):
    cmpshim("table", "import", cmpshim.write("rig.jsonl", "\ufeff" + EXPORT.replace("\n", end)))
    for file in STORED.glob("sm*.jsonl"):
        assert sorted((cmpshim.cache / file.name).read_text().splitlines()) == sorted(file.read_text().splitlines())


def test_problems_recorded_for_earlier_kernels_are_answered_by_a_later_table(on_a_50hx):
    record = on_a_50hx.write(f"cache/{CUBLAS}.record", (STORED / f"{CUBLAS}.record").read_text())
    verdict = json.dumps(json.loads(record.read_text()) | {"use": "vendor"})
    table = on_a_50hx.write(f"cache/{CUBLAS[:-8]}00000002.jsonl", verdict)
    assert on_a_50hx.json("tune")["unmatched"] == 0
    os.utime(table, (0, 0))
    assert on_a_50hx.json("tune")["unmatched"] == 1, "an earlier table answers nothing"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (EXPORT.encode("utf-16"), "UTF-16"),
        (EXPORT.replace(" ", "\u00a0").encode(), r"\u00a0"),
        (EXPORT.replace('"', "\u201d").encode(), r"\u201d"),
    ],
    ids=["wide", "space", "curly"],
)
def test_an_import_names_what_an_editor_did(cmpshim, content, cause):
    (cmpshim.folder / "rig.jsonl").write_bytes(content)
    said = cmpshim("table", "import", "rig.jsonl", status=1).stderr
    assert said.startswith("cmpshim: rig.jsonl:1: ")
    assert cause in said


def test_an_import_past_the_limit_is_refused(cmpshim):
    os.truncate(cmpshim.write("rig.jsonl", EXPORT), (64 << 20) + 1)
    assert "rig.jsonl: larger than the limit of 64 MiB" in cmpshim("table", "import", "rig.jsonl", status=1).stderr
    assert "limit of 64 MiB" in cmpshim("table", "import", "-", stdin="\n" * ((64 << 20) + 1), status=1).stderr
    assert not cmpshim.cache.exists()


def test_clear_and_export_spare_what_they_must(cmpshim):
    shutil.copytree(STORED, cmpshim.cache)
    table = cmpshim.cache / f"{CUBLAS}.jsonl"
    assert "one of the tables" in cmpshim("table", "export", table, status=1).stderr
    assert table.read_bytes() == (STORED / table.name).read_bytes()
    table.write_text('{"format":2}\n')
    assert "newer" in cmpshim("table", "clear").stderr
    assert [file.name for file in cmpshim.cache.glob("sm*")] == [table.name]


@pytest.mark.parametrize(
    "text",
    [
        "CMPSHIM_MODE=frozen\nCMPSHIM_REPORT=/a b",
        "\ufeff# why\r\nCMPSHIM_MODE=frozen\r\nCMPSHIM_REPORT=/a b\r\n",
        " CMPSHIM_MODE = 'Frozen' \n; why\nOTHER=1\nCMPSHIM_REPORT=\"/a b\"\n",
        "CMPSHIM_MODE=auto\nCMPSHIM_LOG=off\nCMPSHIM_LOG=\nCMPSHIM_MODE=frozen\nCMPSHIM_REPORT=/a\\ b\n",
    ],
)
def test_an_env_file_reads_as_a_service_gets_it(cmpshim, text):
    shown = cmpshim.json("config", "show", cmpshim.write("a.env", text))
    changed = {key: entry["value"] for key, entry in shown["settings"].items() if entry["source"] != "default"}
    assert (changed, shown["problems"]) == ({"mode": "frozen", "report": "/a b"}, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ufeffCMPSHIM_MODE=frozen", "byte order mark"),
        ("C\0M\0P\0", "UTF-16"),
        ("export CMPSHIM_MODE=frozen", '"export"'),
        ("CMPSHIM_MODE=frozen # why", "a comment needs a line of its own"),
        ("CMPSHIM_MODE='frozen' # why", "a comment needs a line of its own"),
        ("CMPSHIM_MODE=\u201cfrozen\u201d", r"\u201d"),
        ('CMPSHIM_MODE="frozen', "not closed"),
        ("CMPSHIM_MODE: frozen", "NAME=value"),
        ("cmpshim_mode=frozen", 'the nearest is "CMPSHIM_MODE"'),
        ("CMPSHIM_CACHE_DIR=$HOME/tables", "not expanded"),
    ],
)
def test_check_names_what_a_service_would_lose(cmpshim, text, cause):
    cmpshim.write("a.env", text)
    (problem,) = cmpshim.json("config", "check", "a.env", status=1)["problems"]
    assert problem.startswith("a.env:1: ")
    assert cause in problem


@pytest.mark.parametrize(
    "text",
    [
        '"op","name","dtypes","problem"\r\n"gemm","a, b","f16","m=1 n=2 k=3"\r\n',
        "\ufeffOp;Name;Dtypes;Problem;\r;;;;\rgemm;a, b;f16;m=1 n=2 k=3;\r",
        "\nop\tname\tdtypes\tproblem\ngemm\ta\tf16\tm=1 n=2 k=3",
    ],
)
def test_a_preset_reads_as_spreadsheets_save_it(on_a_50hx, text):
    (entry,) = on_a_50hx.json("tune", on_a_50hx.write("a.csv", text))["problems"]
    assert entry["problem"] == "gemm f16 m=1 n=2 k=3"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a.csv:1: the file is empty"),
        (f"My shapes\n{HEADER}", f"a.csv:1: the first line must be {HEADER}"),
        (f"{HEADER}\ngemm,a,f16,m=1\u00a0n=2 k=3", r"1\u00a0n"),
        ("#" * (1 << 20) + "\n", "a.csv: larger than the limit of 1 MiB"),
    ],
    ids=["empty", "title", "space", "large"],
)
def test_a_preset_names_its_fault(cmpshim, text, cause):
    assert cause in cmpshim("tune", cmpshim.write("a.csv", text), status=1).stderr
