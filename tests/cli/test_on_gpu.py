"""The command as a new user meets it, on a GPU, with torch in this Python."""

import importlib.util
import json
import re
import sys

import pytest

from conftest import ROOT, needs_gpu

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed"),
]


@pytest.fixture
def user(cmpshim):
    cmpshim.variables |= {"CMPSHIM_PYTHON": sys.executable, "CMPSHIM_ASSUME_CARD": "50hx"}
    return cmpshim


def show(done):
    print(done.stdout, done.stderr)
    return done.stdout


def test_doctor_measures_the_card(user):
    text = show(user("doctor"))
    assert len(re.findall(r"\d\.\d\d TFLOPS", text)) >= 7
    assert re.search(r"^python .*torch 2", text, re.MULTILINE)
    assert re.search(r"^driver +\d+\.\d+", text, re.MULTILINE)


@pytest.mark.parametrize(("client", "name"), [("transformer.py", "gpt2"), ("convolutions.py", "layers")])
def test_what_was_recorded_is_tuned_ahead_and_then_found(user, client, name):
    program = "run", sys.executable, ROOT / "tests/clients" / client, name, user.folder, "float16"
    route = {"ROUTE": "default"}
    assert "calls on our kernels" in user(*program, CMPSHIM_MODE="record", **route).stderr
    result = user.json("tune")
    print(
        json.dumps({key: value for key, value in result.items() if key != "problems"}),
        [p for p in result["problems"] if p["status"] != "tuned"],
    )
    show(user(*program, CMPSHIM_REPORT="report.json", **route))
    report = json.loads((user.folder / "report.json").read_text())
    left = sum(counts["tuned"] for counts in report["ops"].values())
    print(*[line["key"] for line in user.json("table", "list") if line["us"] and name == "gpt2"], sep="\n")
    assert result["tuned"] >= 6
    assert left <= result["unmatched"]
    # Fused convolutions, and one with output padding, are not replayed.
    assert result["unmatched"] <= (0 if name == "gpt2" else 3)


def test_products_that_were_recorded_without_reduced_precision_are_tuned_so(user):
    program = """import torch
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
x = torch.randn(512, 512, device="cuda").half()
x @ x, torch.nn.functional.linear(x, x, x[0])"""
    user("run", sys.executable, "-c", program, CMPSHIM_MODE="record")
    result = user.json("tune")
    assert (result["tuned"], result["unmatched"]) == (2, 0)
    assert all("precision=exact" in line["key"] for line in user.json("table", "list"))


def test_a_preset_is_tuned_resumed_listed_and_explained(user):
    assert user.json("tune", "llm", "--budget", 0)["tuned"] == 1
    result = user.json("tune", "llm")
    assert (result["known"] > 0, result["skipped"], result["left"]) == (True, 0, 0)
    assert "the table" in show(
        user("explain", "gemm", result["problems"][0]["problem"].split()[1], "m=512 n=12288 k=4096")
    )
    show(user("table", "list", "torch"))
    choices = user.json("table", "list")
    user("table", "export", "rig.jsonl")
    user("table", "clear")
    assert user.json("table", "import", "rig.jsonl")["added"] == len(choices) >= result["tuned"]


@pytest.mark.parametrize("preset", ["sdxl", "anima", "flux", "wan", "lora"])
def test_every_problem_of_a_preset_can_be_tuned(user, preset):
    result = user.json("tune", preset)
    assert [problem for problem in result["problems"] if problem["status"] not in ("tuned", "known")] == []


def test_bench_measures_every_shape(user):
    del user.variables["CMPSHIM_ASSUME_CARD"]
    text = show(user("bench"))
    assert "not measured" not in text
    assert text.count("cmpshim  █") >= 40
