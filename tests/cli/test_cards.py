"""`cmpshim doctor`, `explain`, `tune` and `bench`, with no GPU and over the emulator's."""

import getpass
import json
import re
import socket
import subprocess
import sys

import pytest

from conftest import BUILD, ROOT, SHIM

from .conftest import Command, copy_of_the_build

PRESETS = ["sdxl", "anima", "flux", "wan", "llm", "lora"]
SQUARE = "gemm f16 m=4096 n=4096 k=4096"
TABLE = "cache/sm75-56sm-ffma+tensor-cublas13.1.0-0123abcd"


def test_with_no_gpu_each_command_says_so(without_gpu):
    text = without_gpu("doctor", "--python", sys.executable).stdout
    assert "No GPU was found" in text
    assert f"LD_PRELOAD={SHIM}" in text
    assert re.search(r"^python +\S*python", text, re.MULTILINE)
    assert re.search(r"libcublas.so.1\d 1\d\.\d", text)
    for command in (["tune", "sdxl"], ["bench"]):
        assert "no GPU was found" in without_gpu(*command, status=1).stderr
    assert "CMP 50hx (there is no GPU here)" in without_gpu("explain", SQUARE).stdout


def test_doctor_names_a_damaged_install(tmp_path):
    command = Command(tmp_path, copy_of_the_build(tmp_path / "install"))
    (tmp_path / "install/libcmpshim_core.so").unlink()
    assert "libcmpshim_core.so is missing" in command.json("doctor", status=1)["verdict"]


def test_doctor_still_probes_the_cards_of_an_install_that_lacks_its_adapter(on_a_50hx, tmp_path):
    folder = on_a_50hx.program.parent
    on_a_50hx.program = copy_of_the_build(tmp_path / "install", on_a_50hx.program, folder / "libcmpshim_core.so")
    (tmp_path / "install/python").unlink()
    report = on_a_50hx.json("doctor", status=1)
    assert "__init__.py is missing" in report["verdict"]
    assert report["gpus"][0]["throttled"] == "ffma+tensor"


def test_a_core_of_another_build_is_named_and_the_rest_still_works(tmp_path):
    command = Command(tmp_path, copy_of_the_build(tmp_path / "install", core=SHIM))
    assert "libcmpshim_core.so is from another build" in command.json("doctor", status=1)["verdict"]
    assert "install cmpshim again" in command("explain", SQUARE, status=1).stderr
    assert "LD_PRELOAD" in command("env").stdout


def test_doctor_gives_rates_a_verdict_and_the_next_step(on_a_50hx):
    report = on_a_50hx.json("doctor")
    throttled = [name for name, rate in report["gpus"][0]["rates"].items() if rate["throttled"]]
    assert throttled == ["ffma", "tensor", "dp4a", "imma"]
    assert report["gpus"][0]["rates"]["hfma2"]["tflops"] == pytest.approx(64 * 4 * 56 * 1.5e9 / 1e12, abs=0.01)
    assert report["verdict"] == "GPU 0 is throttled. Expect a gain in fp16, bf16 and fp32."
    assert "`cmpshim tune sdxl`" in report["next"]
    assert re.search(r"^  ffma +0.\d\d TFLOPS +throttled$", on_a_50hx("doctor").stdout, re.MULTILINE)

    assert "not in fp32" in on_a_50hx.json("doctor", EMULATED_CARD="90hx")["verdict"]
    assert "mistakes" in on_a_50hx.json("doctor", CMPSHIM_MODE="x")["next"]
    assert "CMPSHIM_CACHE_DIR" in on_a_50hx.json("doctor", CMPSHIM_CACHE_DIR="/dev/null/x")["next"]
    on_a_50hx.write(f"{TABLE}.jsonl", "")
    assert on_a_50hx.json("doctor")["next"].startswith("cmpshim run")
    del on_a_50hx.variables["EMULATED_CARD"]
    assert "No GPU here is throttled" in on_a_50hx.json("doctor")["verdict"]


def test_explain_shows_each_rule(on_a_50hx):
    predicted = on_a_50hx.json("explain", *SQUARE.split())
    rows = {row["name"]: row for row in predicted["candidates"]}
    assert (predicted["reason"], predicted["use"][:9]) == ("predicted", "f16_half2")
    assert rows["vendor"]["projected_us"] > 3 * rows[predicted["use"]]["projected_us"]
    dropped = {name: rows[name]["dropped"] for name in ("f16_half2_long_128x64", "f16_split_rows1", "vendor_f16")}
    assert list(dropped.values()) == ["not precise enough", "does not support the call", "unguarded"]

    line = {
        "format": 1,
        "key": predicted["key"],
        "problem": "it",
        "use": "f16_split_64x64",
        "us": {"f16_split_64x64": 5},
    }
    on_a_50hx.write(f"{TABLE}.jsonl", json.dumps(line))
    text = on_a_50hx("explain", predicted["key"]).stdout
    assert re.search(r"^\* +f16_split_64x64 +5.0 µs", text, re.MULTILINE)
    assert f"{TABLE}.jsonl, which measured it" in text

    config = on_a_50hx.write("a.toml", "[[pin]]\nuse = 'vendor'")
    assert on_a_50hx.json("explain", SQUARE, CMPSHIM_CONFIG=config)["rule"] == f"the pin at {config}:2"
    assert "split" in on_a_50hx.json("explain", SQUARE, "precision=exact")["use"]
    assert on_a_50hx.json("explain", SQUARE, CMPSHIM_MODE="vendor")["reason"] == "mode"
    assert on_a_50hx.json("explain", "gemm f32 m=1024 n=1024 k=1024", "--card", "40hx")["use"] == "vendor"


def test_explain_says_why_a_healthy_card_passes_over_a_kernel_with_scratch(on_a_50hx):
    del on_a_50hx.variables["EMULATED_CARD"]
    key = on_a_50hx.json("explain", SQUARE)["key"]
    use = "f16_half2_64x64_packed"
    line = {"format": 1, "key": key, "problem": "it", "use": use, "us": {use: 44, "vendor": 60}}
    on_a_50hx.write(f"{TABLE.replace('ffma+tensor', 'healthy')}.jsonl", json.dumps(line))
    answer = on_a_50hx.json("explain", SQUARE)
    assert (answer["use"], answer["reason"]) == ("vendor", "table")
    assert "borrow scratch" in next(row["dropped"] for row in answer["candidates"] if row["name"] == use)


@pytest.mark.parametrize(
    "problem",
    [
        "gemm bf16 m=7 n=8 k=9 batch=3",
        "conv f32 n=2 cin=8 cout=6 size=4x9x7 filter=3x3x1 pad=1x1x0 stride=1x2x2 dilation=1x1x1 groups=2 transposed=1",
        "attention f16 batch=2 heads=8 kv_heads=2 q=1 kv=900 dim=64 value_dim=32 mask=boolean aligned=0",
        "norm f16 kind=group rows=64 length=40960 inner=4096 aligned=1",
        "softmax f16 outer=5 length=77 inner=1 out=f32 aligned=0",
        "pointwise bf16 function=gelu_tanh elements=4096 strided=1 aligned=1",
        "pointwise f32 function=cubic axes=2 batch=1 channels=3 in=64 out=256 channels_last=1",
        "eigh c64 batch=9 n=40 vectors=0",
        "svd f32 batch=9 m=50 n=40 vectors=full",
        "qr c64 batch=9 m=40 n=50 vectors=none",
        "qr f32 batch=9 m=50 n=40 rhs=3",
        "attention f16 backward=1 batch=1 heads=8 kv_heads=8 q=99 kv=99 dim=64 value_dim=64 mask=causal aligned=1",
        "conv f16 wgrad=1 n=1 cin=8 cout=6 size=9x7 filter=3x3 pad=1x1 stride=1x2 dilation=1x1 groups=1 transposed=0",
    ],
)
def test_explain_reads_every_problem_as_a_report_writes_it(on_a_50hx, problem):
    assert on_a_50hx.json("explain", problem)["problem"] == problem


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ("gemm", "such as"),
        ("gem f16", 'the nearest is "gemm"'),
        ("gemm f16 m=1 n=2", "needs k="),
        ("gemm f16 m=1 n=2 k=0", '"0" is not a whole number'),
        ("gemm f16 m=1 n=2 k=3 bach=2", 'the nearest is "batch"'),
        ("gemm f64 m=1 n=2 k=3", "does not take f64"),
        ("gemm f16 m=1000000000 n=1000000000 k=1000000000", "too large"),
        ("conv f16 cin=1 cout=1 size=2x2 filter=5x5", "larger than"),
    ],
)
def test_explain_names_what_is_wrong_with_a_problem(without_gpu, problem, cause):
    assert cause in without_gpu("explain", problem, status=1).stderr


@pytest.mark.parametrize("preset", PRESETS)
def test_tune_sends_a_presets_problems_in_the_cards_types(on_a_50hx, preset):
    result = on_a_50hx.json("tune", preset)
    assert result["tuned"] >= 5
    assert {entry["problem"].split()[1] for entry in result["problems"]} <= {"f16", "f32"}
    assert {entry["problem"].split()[1] for entry in on_a_50hx.json("tune", preset, "--dtype", "BF16")["problems"]} == {
        "bf16"
    }


def test_tune_stops_at_its_budget_and_goes_on_later(on_a_50hx):
    first = on_a_50hx.json("tune", "llm", "--budget", 0)
    assert (first["tuned"], len(first["problems"]), first["left"] > 0) == (1, 1, True)
    second = on_a_50hx("tune", "llm").stdout
    assert re.search(r"Known already: [1-9]", second)
    assert re.search(r"Skipped: \d+, as \S+ has no torch", second)
    assert on_a_50hx.json("tune", "llm")["tuned"] == 0


def test_tune_takes_the_recorded_problems_that_the_table_lacks(on_a_50hx):
    assert "CMPSHIM_MODE=record" in on_a_50hx("tune", status=1).stderr
    lines = [
        json.dumps({"format": 1, "key": f"gemm f16 m={m} bias=1", "problem": f"gemm f16 m={m - 1}"}) for m in (8, 16)
    ]
    on_a_50hx.write(f"{TABLE}.record", "\n".join(lines))
    on_a_50hx.write(f"{TABLE}.jsonl", lines[0][:-1] + ', "use": "vendor"}')
    on_a_50hx.write("cache/sm86-30sm-healthy-cublas13.1.0-0123abcd.record", lines[0])
    assert "recorded problems" in on_a_50hx.json("doctor")["next"]
    result = on_a_50hx.json("tune")
    assert [entry["problem"] for entry in result["problems"]] == ["gemm f16 m=16 bias=1 m=15"]
    assert result["unmatched"] == 1, "the stand-in stores no verdict"


def test_tune_reads_a_users_own_file_and_names_its_mistakes(on_a_50hx):
    on_a_50hx.write("mine.csv", "\ufeffop,name,dtypes,problem\r\ngemm,a,F16 f32,m=1 n=2 k=3\r\n\r\n")
    assert on_a_50hx.json("tune", "mine.csv")["tuned"] == 2
    on_a_50hx.write("mine.csv", "op,name,dtypes,problem\ngemm,a,f16,m=1 n=2\n")
    assert "mine.csv:2: the problem needs k=" in on_a_50hx("tune", "mine.csv", status=1).stderr
    assert 'the nearest is "sdxl"' in on_a_50hx("tune", "sdx", status=1).stderr
    assert "cannot be written" in on_a_50hx("tune", "llm", status=1, CMPSHIM_CACHE_DIR="/dev/null/x").stderr
    assert "did not answer" in on_a_50hx("tune", "llm", "--python", "/bin/false", status=1).stderr


def test_bench_gives_a_chart_and_markdown_that_name_no_one(on_a_50hx):
    text = on_a_50hx("bench").stdout
    assert re.search(r"gemm square +vendor +█{30} +400.0 µs\n +f16 +cmpshim +█{8} +100.0 µs \(4.00x\)", text)
    markdown = on_a_50hx("bench", "--markdown").stdout
    assert text.endswith(markdown)
    assert "| gemm | square | f16 | 400.0 µs | 100.0 µs | 4.00 | fast |" in markdown
    assert "| conv | sdxl-320 | f16 | - | - | - | not measured |" in markdown
    assert "throttled: ffma+tensor" in markdown
    for output in (text, on_a_50hx("bench", "--json").stdout):
        assert not re.search(rf"/|\b{getpass.getuser()}\b|\b{re.escape(socket.gethostname())}\b", output)
    assert not on_a_50hx.cache.exists()


def test_the_real_replay_says_why_it_skips(without_gpu):
    request = json.dumps({"problems": [SQUARE, "gemm"]})
    variables = without_gpu.variables | {"PYTHONPATH": str(BUILD / "python"), "LD_PRELOAD": str(SHIM)}
    output = subprocess.check_output(
        [sys.executable, "-m", "cmpshim._tune"], input=request, env=variables, cwd=ROOT, text=True
    )
    about, *answers = map(json.loads, output.splitlines())
    assert about["python"] == sys.executable
    assert [answer["status"] for answer in answers] == ["skipped"] * 2
    assert re.search("cuInit|libcuda", answers[0]["cause"])
    assert answers[1]["cause"].startswith("a problem is an operation, a type and sizes")
