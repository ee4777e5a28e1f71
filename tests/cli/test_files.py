"""`cmpshim config` and `cmpshim table`."""

import json
import re

import pytest

from conftest import ROOT

FINGERPRINT = "sm75-56sm-ffma+tensor-cublas13.1.0-0123abcd"
TABLE = (ROOT / "tests/data/table_format_1.jsonl").read_text()


def test_check_accepts_a_file_as_windows_saves_it(cmpshim):
    path = cmpshim.write("a.toml", '\ufeffmode = "Frozen"\r\n[[pin]]\r\ndtype = "BF16"\r\nuse = "F16_Half2_64x64"\r\n')
    assert cmpshim("config", "check", path).stdout == f"No mistakes in {path}.\n"


@pytest.mark.parametrize(
    ("text", "wrong", "nearest"),
    [
        ("precison = 'fast'", "precison", "precision"),
        ("budget = 3", "budget", "tune_budget"),
        ("Mode = 'auto'", "Mode", "mode"),
        ("precision = 'balenced'", "balenced", "balanced"),
        ("assume_card = '50'", "50", "50hx"),
        ("torch_adapter = 'flase'", "flase", "false"),
        ("pin = [{ use = 'vendor', dtyp = 'f16' }]", "dtyp", "dtype"),
        ("pin = [{ use = 'vendor', dtype = 'fp32' }]", "fp32", "f32"),
        ("pin = [{ use = 'f32_conv_ftt' }]", "f32_conv_ftt", "f32_conv_fft"),
    ],
)
def test_check_names_a_mistake_its_line_and_the_nearest_right_word(cmpshim, text, wrong, nearest):
    cmpshim.write("a.toml", f"log = 'warn'\n{text}\n")
    (problem,) = cmpshim.json("config", "check", "a.toml", status=1)["problems"]
    assert re.match(f'a.toml:2: .*"{wrong}".*the nearest is "{nearest}"', problem)


def test_check_without_a_file_covers_every_layer(cmpshim):
    assert "no such file" in cmpshim("config", "check", "missing.toml", status=1).stdout
    cmpshim("config", "check")
    cmpshim.write(".config/cmpshim/config.toml", "mode = 'x'")
    lines = cmpshim("config", "check", status=1, CMPSHIM_LOG="loud", CMPSHIM_PRECISON="fast").stdout.splitlines()
    assert [line.split(":")[0].split("/")[-1] for line in lines] == ["config.toml", "CMPSHIM_LOG", "CMPSHIM_PRECISON"]


def test_show_gives_each_value_with_its_source(cmpshim):
    path = cmpshim.write(
        ".config/cmpshim/config.toml", "mode = 'frozen'\nscratch_mb = 64\n[[pin]]\nm = { min = 8 }\nuse = 'custom'"
    )
    shown = cmpshim.json("config", "show", CMPSHIM_MODE="record")
    assert shown["settings"]["mode"] == {"value": "record", "source": "CMPSHIM_MODE"}
    assert shown["settings"]["scratch_mb"] == {"value": "64", "source": f"{path}:2"}
    assert shown["settings"]["precision"] == {"value": "balanced", "source": "default"}
    assert shown["pins"] == [{"value": "m>=8 use=custom", "source": f"{path}:5"}]
    assert re.search(r"^tune_budget +120 +default$", cmpshim("config", "show").stdout, re.MULTILINE)


def test_the_shipped_files_hold_every_key_at_its_default(cmpshim):
    del cmpshim.variables["CMPSHIM_CACHE_DIR"]
    defaults = {key: entry["value"] for key, entry in cmpshim.json("config", "show")["settings"].items()}
    text = re.sub(r"^#(?=\S)", "", (ROOT / "config/config.toml").read_text(), flags=re.MULTILINE)
    shown = cmpshim.json("config", "show", CMPSHIM_CONFIG=cmpshim.write("a.toml", text))
    assert {key: entry["value"] for key, entry in shown["settings"].items() if entry["source"] != "default"} == defaults
    variables = dict(re.findall(r"^#(CMPSHIM_\w+)=(.*)", (ROOT / "config/cmpshim.env").read_text(), re.MULTILINE))
    shown = cmpshim.json("config", "show", **variables)
    assert {key: entry["value"] for key, entry in shown["settings"].items()} == defaults
    assert (shown["problems"], len(variables)) == ([], 4)


def test_a_table_is_listed_exported_cleared_and_imported(cmpshim):
    table = cmpshim.write(f"cache/{FINGERPRINT}.jsonl", TABLE + '{"cut\n')
    others = (
        cmpshim.write("cache/notes.jsonl", "mine"),
        cmpshim.write("cache/sm86-30sm-healthy-cudnn9.1.0-0.record", ""),
    )
    listed = cmpshim.json("table", "list")
    assert listed == [json.loads(TABLE) | {"fingerprint": FINGERPRINT}]
    done = cmpshim("table", "list")
    assert listed[0]["problem"] in done.stdout
    assert f"{table}:2:" in done.stderr
    assert cmpshim.json("table", "list", "cudnn") == []

    cmpshim("table", "export", "rig.jsonl")
    assert cmpshim.json("table", "clear", "cublas") == {"removed": [str(table)]}
    cmpshim("table", "clear")
    assert [other.exists() for other in others] == [True, False]
    assert "no choices" in cmpshim("table", "export", status=1).stderr

    assert cmpshim.json("table", "import", "rig.jsonl") == {"added": 1, "kept": 0}
    windows = "\ufeff" + cmpshim("table", "export").stdout.replace("\n", "\r\n")
    assert cmpshim.json("table", "import", "-", stdin=windows) == {"added": 0, "kept": 1}
    assert cmpshim.json("table", "list") == listed


def test_a_copied_table_is_imported_by_its_name(cmpshim):
    assert cmpshim.json("table", "import", cmpshim.write(f"{FINGERPRINT}.jsonl", TABLE))["added"] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fingerprint": "sm-/../../-x-y-z"}, "fingerprint"),
        ({"format": 2}, "newer"),
        ({"us": 3}, '"us"'),
        ({"use": None}, '"use"'),
    ],
)
def test_one_bad_line_stops_an_import_before_it_changes_anything(cmpshim, change, cause):
    good = json.loads(TABLE) | {"fingerprint": FINGERPRINT}
    said = cmpshim("table", "import", "-", stdin=f"{json.dumps(good)}\n{json.dumps(good | change)}", status=1).stderr
    assert re.match(f"cmpshim: -:2: .*{cause}.*nothing was imported", said)
    assert not cmpshim.cache.exists()


def test_an_import_that_cannot_be_stored_fails(cmpshim):
    table = cmpshim.write(f"cache/{FINGERPRINT}.jsonl", '{"format": 9}\n')
    assert "was not written" in cmpshim("table", "import", cmpshim.write(table.name, TABLE), status=1).stderr
    assert table.read_text() == '{"format": 9}\n'
