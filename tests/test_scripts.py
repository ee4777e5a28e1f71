"""The README's commands."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from conftest import ROOT, SHIM, needs_gpu

DEMO = [sys.executable, ROOT / "scripts/demo.py"]


@pytest.mark.skipif(not (ROOT / ".venv/build.installed").exists(), reason="the scripts did not make this build")
def test_run_preloads_once_and_keeps_the_commands_output_and_status(tmp_path):
    command = [ROOT / "scripts/run", ROOT / "scripts/run", "sh", "-c", 'echo "$LD_PRELOAD" "$PWD"; exit 3']
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.stdout.split(), done.returncode) == ([str(SHIM), str(tmp_path)], 3)


def test_a_package_that_cannot_be_installed_is_named(tmp_path):
    for name in ("apt-get", "sudo", "dpkg-query"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run([ROOT / "scripts/run"], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.search("run: apt-get install .*libtoml11-dev", done.stderr)


def test_the_demo_without_a_gpu_shows_a_projection(shim):
    output = shim(*DEMO, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert "No GPU" in output
    assert "projections" in output
    assert re.search(r"f32 +2048 x 2048 x 2048 +f32_split", output)


@needs_gpu
def test_the_demo_shows_each_choice_both_times_and_the_error(shim):
    output = shim(*DEMO).stdout
    print(output)
    errors = re.findall(r"x \d+ +\w+ +\d+\.\d+ +\d+\.\d+ +(\S+)$", output, re.MULTILINE)
    assert len(errors) == 5
    assert max(map(float, errors)) < 3e-3
