"""Fixtures for running programs under the preload, and the collection of the GoogleTest programs' tests."""

import ctypes
import fcntl
import functools
import json
import os
import platform
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
SHIM = BUILD / "libcmpshim.so"
SLOW_VENDOR = BUILD / "tests/libslow_vendor.so"
TUNING_NOTE = "cmpshim: note: tuning is under way"

#: The Python of each release of PyTorch that scripts/test has installed, oldest first.
RELEASES = {
    home.name: home / "bin/python"
    for home in sorted(ROOT.glob(".venv/torch-*"), key=lambda home: [int(n) for n in home.name[6:].split(".")])
}


@functools.cache
def has_gpu():
    count = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


needs_gpu = pytest.mark.gpu


def pytest_collection_modifyitems(config, items):
    """With no GPU, a test is left out if its twin runs on the emulator. A skip then stands for something unchecked."""
    if has_gpu():
        return
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("twin")])
    items[:] = [item for item in items if not item.get_closest_marker("twin")]
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(autouse=True)
def _share_of_the_gpu(request):
    with open(__file__) as lock:
        if request.node.get_closest_marker("gpu"):
            fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@dataclass
class Run:
    stdout: str
    stderr: str
    report: dict | None
    status: int

    @property
    def gemm(self):
        return self.report["ops"]["gemm"]

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if line.startswith("cmpshim:") and TUNING_NOTE not in line]


class Shim:
    """Runs commands under the preload, with a home and a table of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"

    def __call__(self, *command, preload=(SHIM,), config=None, env=(), cwd=ROOT, may_fail=False, **settings):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        if config is not None:
            settings["config"] = self.folder / "config.toml"
            settings["config"].write_text(config)
        settings = {"cache_dir": self.cache, "report": report, **settings}
        variables = {name: value for name, value in os.environ.items() if not name.startswith("CMPSHIM_")}
        variables |= {f"CMPSHIM_{key.upper()}": str(value) for key, value in settings.items()}
        variables |= {"LD_PRELOAD": " ".join(map(str, preload)), "XDG_CONFIG_HOME": str(self.folder), **dict(env)}
        done = subprocess.run(
            list(map(str, command)), env=variables, cwd=cwd, capture_output=True, text=True, timeout=900, check=False
        )
        assert may_fail or done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return Run(
            done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else None, done.returncode
        )

    def verdicts(self):
        return [json.loads(line) for table in self.cache.glob("*.jsonl") for line in table.read_text().splitlines()]


@pytest.fixture
def shim(tmp_path):
    return Shim(tmp_path)


@functools.cache
def fixed_addresses():
    """Before GCC 14, ThreadSanitizer cannot start where addresses are as random as newer systems make them."""
    launcher = ["setarch", platform.machine(), "--addr-no-randomize"]
    return launcher if subprocess.run([*launcher, "true"], capture_output=True, check=False).returncode == 0 else []


def gtest_results(program, *options):
    """Each test's entry in GoogleTest's JSON, by full name, and the end of the program's output."""
    launcher = fixed_addresses() if program == "thread_tests" else []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.json"
        done = subprocess.run(
            [*launcher, BUILD / "tests" / program, f"--gtest_output=json:{output}", *options],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        # GoogleTest exits with 1 after a failed test. So does a sanitizer, but then no failure is listed.
        suites = json.loads(output.read_text())["testsuites"] if output.exists() else []
    results = {f"{suite['name']}.{test['name']}": test for suite in suites for test in suite["testsuite"]}
    crashed = done.returncode != 0 and not any("failures" in test for test in results.values())
    return {} if crashed else results, done.stdout[-6000:]
