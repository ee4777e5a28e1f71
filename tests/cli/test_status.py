"""`cmpshim status`, the report of a process that a signal ends, and the advice for ComfyUI."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from conftest import SHIM
from test_preload import stand_in

#: Makes one call for each line of its input. With no GPU, or on these addresses, the stand-in keeps them all.
SERVER = """import ctypes, sys
cublas = ctypes.CDLL(sys.argv[1])
for line in sys.stdin:
    print(cublas.cublasSgemm_v2(*[None] * 14), flush=True)"""


def eventually(get):
    deadline = time.monotonic() + 120
    while not (value := get()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


@pytest.fixture
def server(cmpshim, tmp_path):
    """It has a cache folder of its own, as a service does."""
    variables = {"CMPSHIM_CACHE_DIR": str(tmp_path / "service"), "CMPSHIM_REPORT": str(tmp_path / "report.json")}
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, stand_in(tmp_path, 13)[1]],
        env=cmpshim.variables | variables | {"LD_PRELOAD": str(SHIM)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    ) as process:
        yield process
        process.kill()


def call(server, tmp_path, total):
    """Returns once the files have it."""
    print(file=server.stdin)
    assert server.stdout.readline() == "13\n"
    report = tmp_path / "report.json"
    eventually(lambda: report.exists() and json.loads(report.read_text())["ops"]["gemm"]["calls"] == total)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_status_follows_a_running_process_and_its_report_outlives_a_signal(cmpshim, server, tmp_path, ending):
    assert f"process {server.pid} has made no GPU call" in cmpshim("status", server.pid, status=1).stderr
    for total in (1, 2):
        call(server, tmp_path, total)
        (status,) = cmpshim.json("status", server.pid)["processes"]
        assert (status["running"], status["ops"]["gemm"]["calls"]) == (True, total)
    text = cmpshim("status").stdout
    assert re.search(rf"Process {server.pid} \(python.*\) is running", text)
    assert re.search(r"gemm +2 +0\.0% +2 \(of a kind that cmpshim does not take\)", text)

    server.send_signal(ending)
    assert server.wait() == -ending
    assert "was stopped" in cmpshim("status", server.pid, CMPSHIM_CACHE_DIR=tmp_path / "service").stdout
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "service/status").iterdir()] == [0o600]


def test_the_host_gets_no_signal_handler_and_our_thread_takes_no_signal(server, tmp_path):
    def masks(name):
        found = (
            re.search(rf"{name}:\s+(\w+)", task.read_text())
            for task in Path(f"/proc/{server.pid}").glob("task/*/status")
        )
        return sorted(int(mask[1], 16) & 0x7FFFFFFF for mask in found)

    call(server, tmp_path, 1)
    assert set(masks("SigCgt")) <= {0, 1 << signal.SIGINT - 1}, "Python's own"
    assert masks("SigBlk")[0] == 0
    assert masks("SigBlk")[-1] == 0x7FFFFFFF & ~(1 << signal.SIGKILL - 1) & ~(1 << signal.SIGSTOP - 1)


def test_a_normal_exit_removes_its_status_and_those_of_killed_processes_do_not_pile_up(server, tmp_path):
    folder = tmp_path / "service/status"
    folder.mkdir(parents=True)
    for age in range(9):
        (folder / f"1-{age}000000000.json").write_text("{}")
        os.utime(folder / f"1-{age}000000000.json", (1000 - age, 1000 - age))
    call(server, tmp_path, 1)
    server.stdin.close()
    assert server.wait() == 0
    assert sorted(file.name[:3] for file in folder.iterdir()) == ["1-0", "1-1", "1-2", "1-3"]


def test_run_sums_up_a_program_that_a_signal_ends(cmpshim, tmp_path):
    program = """import ctypes, os, sys, time
ctypes.CDLL(sys.argv[1]).cublasSgemm_v2(*[None] * 14)
while not os.path.exists(os.environ["CMPSHIM_REPORT"].replace("%p", str(os.getpid()))):
    time.sleep(0.1)
os.kill(os.getpid(), 15)"""
    done = cmpshim("run", sys.executable, "-c", program, stand_in(tmp_path, 13)[1], status=-signal.SIGTERM)
    assert "until shortly before the end: gemm 0 of 1" in done.stderr


def report_of(name="NVIDIA CMP 50HX", capability=75, throttled="ffma+tensor", attention=9, unknown=0, **changes):
    def counts(calls, reasons):
        return {"calls": calls, "custom": calls - sum(reasons.values()), "tuned": 2, "vendor_reasons": reasons}

    device = {"device": 0, "name": name, "compute_capability": capability, "throttled": throttled}
    return {
        "pid": 1,
        "program": "python",
        "application": "comfyui",
        "mode": "auto",
        "assume_card": None,
        "tune_budget": 120,
        "tuning_seconds": 3.2,
        "longest_tuning_seconds": 0.25,
        "ops": {"gemm": counts(100, {"unknown_call": unknown}), "attention": counts(attention, {})},
        "devices": [device],
        "product_gflop": {"f16": 1e5, "f32": 300},
        "problems": [],
    } | changes


IN_FP32 = {"product_gflop": {"f32": 1e5}}


@pytest.mark.parametrize(
    ("report", "advice"),
    [
        (report_of(), []),
        (report_of(**IN_FP32), ["ModelComputeDtype"]),
        (report_of(**IN_FP32, application=None), []),
        (report_of(attention=0, product_gflop={"f32": 300}), []),
        (report_of("NVIDIA CMP 90HX", 86, **IN_FP32), ["without --force-fp32"]),
        (report_of("NVIDIA CMP 30HX", throttled="healthy", **IN_FP32), ["--force-fp16"]),
        (report_of("NVIDIA GeForce RTX 2080", throttled="healthy", attention=0, unknown=5, **IN_FP32), []),
        (report_of(attention=0, unknown=5), ["--use-pytorch-cross-attention", "int8"]),
    ],
)
def test_status_and_the_summary_give_only_the_advice_that_applies(cmpshim, report, advice):
    file = cmpshim.write("cache/status/1-1000000000.json", json.dumps(report))
    (status,) = cmpshim.json("status", 1)["processes"]
    assert [part in line for part, line in zip(advice, status["advice"], strict=True)] == [True] * len(advice)
    summary = cmpshim("run", "cp", file, "report.json", CMPSHIM_REPORT="report.json").stderr
    assert all(line in summary and line in cmpshim("status", 1).stdout for line in status["advice"])


def test_status_tells_of_tuning_and_of_what_the_vendor_has_most(cmpshim):
    problem = {"calls": 40, "problem": "gemm f16 m=1 n=2 k=3\x1b[2J", "reason": "table"}
    cmpshim.write("cache/status/1-1000000000.json", json.dumps(report_of(tune_budget=3, problems=[problem])))
    cmpshim.write("cache/status/1-2000000000.json", '{"pid": 1')
    done = cmpshim("status", 1)
    assert "Tuning: 4 problems in 3.2 s, the longest pause 0.25 s; the budget of 3 s is spent" in done.stdout
    assert "40  gemm f16 m=1 n=2 k=3?[2J  measured faster" in done.stdout
    assert "1-2000000000.json: " in done.stderr


def test_doctor_gives_the_cards_advice(on_a_50hx):
    assert "If you run ComfyUI:" in on_a_50hx("doctor").stdout
    advice = " ".join(on_a_50hx.json("doctor")["advice"])
    assert [part in advice for part in ("ModelComputeDtype", "int8", "--force-fp16")] == [True, True, False]
    assert on_a_50hx.json("doctor", EMULATED_CARD="")["advice"] == []
