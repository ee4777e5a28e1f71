"""`meson install`, and wheels. A wheel takes minutes to build, so those tests need WHEELS to name files or URLs."""

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig

import pytest

from cli.conftest import Command
from conftest import BUILD, RELEASES, ROOT, needs_gpu

WHEELS = os.environ.get("WHEELS", "").split() or [pytest.param("", marks=pytest.mark.skip(reason="WHEELS is not set"))]
SHOW_ADAPTER = "import sys, torch; print(getattr(sys.modules.get('cmpshim'), '__file__', None))"


@pytest.mark.skipif(not (ROOT / ".venv/bin/meson").exists(), reason="the scripts did not make this build")
def test_after_a_system_install_the_bare_name_works(tmp_path):
    meson = [ROOT / ".venv/bin/meson", "install", "--quiet", "--no-rebuild", "-C", BUILD, "--destdir", tmp_path]
    subprocess.run(meson, check=True)
    prefix = tmp_path / "usr/local"
    (folder,) = prefix.glob("lib*/**/cmpshim/python")
    command = Command(tmp_path, prefix / "bin/cmpshim")
    assert command.json("doctor")["preload"] == {"LD_PRELOAD": str(folder.with_name("libcmpshim.so"))}
    installed, built = (
        {path.relative_to(home) for path in home.rglob("*.*") if path.suffix != ".pyc"}
        for home in (folder, BUILD / "python")
    )
    assert installed == built
    assert (prefix / "share/cmpshim/comfyui.service.d/cmpshim.conf").exists()

    # LD_LIBRARY_PATH stands in for the loader's cache.
    variables = {"LD_PRELOAD": "libcmpshim.so", "LD_LIBRARY_PATH": str(folder.parent.parent)}
    program = "import cmpshim; print(cmpshim.__file__, cmpshim.report()['format'])"
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True).split() == [
        str(folder / "cmpshim/__init__.py"),
        "1",
    ]


@pytest.fixture(scope="module", params=WHEELS)
def installed(request, tmp_path_factory):
    """A fresh environment outside the checkout, which also sees an environment's torch."""
    home = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--quiet", request.param]
    subprocess.run(pip, check=True, cwd=ROOT)
    with_torch = [sysconfig.get_path("purelib")] if importlib.util.find_spec("torch") else []
    with_torch += [next(python.parent.parent.glob("lib/*/site-packages")) for python in RELEASES.values()]
    (next(home.glob("lib/*/site-packages")) / "torch.pth").write_text(str(with_torch[0]))
    return home


def test_a_wheels_command_works_and_its_adapter_waits_to_be_asked(installed, tmp_path):
    command, python = Command(tmp_path, installed / "bin/cmpshim"), installed / "bin/python"
    report = command.json("doctor")
    assert (report["install_faults"], report["python"]) == ([], str(python))
    assert report["preload"]["LD_PRELOAD"].startswith(str(installed))
    dynamic = subprocess.check_output(
        ["readelf", "-d", *installed.glob("lib/*/site-packages/_cmpshim/*.so")], text=True
    )
    assert "PATH)" not in dynamic
    assert command("run", "sh", "-c", "grep -q libcmpshim.so /proc/self/maps && exit 7", status=7)
    assert "_cmpshim/python/cmpshim/__init__.py" in command("run", "--", python, "-c", SHOW_ADAPTER).stdout

    plain = Command(tmp_path, python)
    assert plain("-c", SHOW_ADAPTER).stdout == "None\n"
    assert "silu" in plain("-c", "import cmpshim, torch; print(cmpshim.overrides())").stdout


@needs_gpu
def test_a_wheel_runs_a_model_on_our_kernels(installed, tmp_path):
    program = """import torch
from torch import nn
layer = nn.TransformerEncoderLayer(512, 8, 2048, 0, nn.functional.silu, batch_first=True)
model = nn.Sequential(nn.Conv1d(256, 256, 3, padding=1), layer).cuda().half().eval().requires_grad_(False)
x = torch.randn(2, 256, 512, device="cuda").half()
ours, exact = model(x), model.double()(x.double())
print(float((ours - exact).norm() / exact.norm()))"""
    command = Command(tmp_path, installed / "bin/cmpshim")
    settings = {"CMPSHIM_MODE": "custom", "CMPSHIM_ASSUME_CARD": "50hx", "CMPSHIM_REPORT": "report.json"}
    done = command("run", "--", installed / "bin/python", "-c", program, **settings)
    print(done.stdout, done.stderr)
    ops = json.loads((tmp_path / "report.json").read_text())["ops"]
    assert all(ops[op]["custom"] > 0 for op in ("gemm", "conv", "attention", "norm", "pointwise"))
    assert "warning" not in done.stderr
    assert float(done.stdout) < 3e-3
