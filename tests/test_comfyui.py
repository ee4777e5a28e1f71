"""A real ComfyUI server under the preload, beside a stock one. COMFYUI names its checkout.

This Python needs ComfyUI's requirements. The models have random weights, and COMFYUI_MODELS may name a folder
to keep them in.
"""

import contextlib
import itertools
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from bench.comfyui import workflows
from bench.comfyui.server import AS_ON_TURING, Server, environment, make_models

from cli.conftest import Command
from conftest import SHIM, needs_gpu

pytestmark = [
    needs_gpu,
    pytest.mark.skipif("COMFYUI" not in os.environ, reason="COMFYUI is not set"),
    pytest.mark.xdist_group("comfyui"),
]

#: Each server's options and its workflows. With all of the memory reserved, --lowvram pages nearly every weight.
SERVERS = {
    "sdxl": (
        AS_ON_TURING,
        {
            "lora": workflows.sdxl(lora=True),
            "second size": workflows.sdxl(832, 1216, lora=True),
            "tiled VAE": workflows.sdxl(832, 1216, lora=True, tiled=True),
            "ControlNet": workflows.sdxl(control=True),
        },
    ),
    "lowvram": (("--lowvram", "--reserve-vram", "1000", "--fp32-vae"), {"FLUX": workflows.flux()}),
    "compiled": (("--fp32-vae",), {"TorchCompileModel": workflows.flux(compiled=True)}),
}
WORKFLOWS = [(server, name) for server, (_, named) in SERVERS.items() for name in named]

#: Of the root mean square difference from stock's image, in levels out of 255.
BOUND = 2


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    checkout = Path(os.environ["COMFYUI"])
    models = Path(os.environ.get("COMFYUI_MODELS") or tmp_path_factory.mktemp("models")).resolve()
    make_models(checkout, models)
    with contextlib.ExitStack() as running:

        def start(name, side):
            home = tmp_path_factory.mktemp(f"{name}-{side}")
            settings = {"mode": "custom", "assume_card": "50hx", "report": home / "report.json"}
            variables = environment(home, SHIM, **settings) if side == "ours" else environment(home)
            return running.enter_context(Server(checkout, models, home, variables, *SERVERS[name][0]))

        yield {(name, side): start(name, side) for name in SERVERS for side in ("stock", "ours")}


@pytest.fixture(scope="module")
def results(servers):
    """By server, side and workflow: the image, and for our side the report after it."""

    def run(which):
        server = servers[which]
        return {
            name: (server.run(workflow)[0], server.ask("cmpshim") if which[1] == "ours" else None)
            for name, workflow in SERVERS[which[0]][1].items()
        }

    with ThreadPoolExecutor(len(servers)) as pool:
        yield {which: pool.submit(run, which) for which in servers}


def pixels(path):
    import numpy as np
    from PIL import Image

    return np.asarray(Image.open(path), dtype=float)


@pytest.mark.parametrize(("server", "name"), WORKFLOWS)
def test_the_image_agrees_with_stocks(results, server, name):
    stock, ours = (pixels(results[server, side].result()[name][0]) for side in ("stock", "ours"))
    difference = ((ours - stock) ** 2).mean() ** 0.5
    print(f"{name}: deviation {stock.std():.1f}, difference {difference:.3f}, largest {abs(ours - stock).max()}")
    assert stock.std() > 20
    assert difference <= BOUND


@pytest.mark.parametrize("server", SERVERS)
def test_no_attention_product_or_convolution_is_left_to_the_vendor(servers, results, server):
    reports = [report for _, report in results[server, "ours"].result().values()]
    print(json.dumps(reports[-1]["ops"]))
    for op in ("attention", "gemm", "conv"):
        assert reports[-1]["ops"][op]["vendor_reasons"] == {}
    convolutions = [0, *(report["ops"]["conv"]["custom"] for report in reports)]
    assert all(before < after for before, after in itertools.pairwise(convolutions))
    assert "cmpshim: warning" not in servers[server, "ours"].log()
    assert servers[server, "ours"].log().count("cmpshim: note: tuning is under way") == 1


@pytest.mark.parametrize("server", ["lowvram", "compiled"])
def test_every_attention_of_flux_is_counted(servers, results, server):
    """One that goes round the adapter is in no report."""
    ((_, report),) = results[server, "ours"].result().values()
    blocks = [problem for problem in report["problems"] if problem["key"].startswith("attention bf16")]
    assert sum(problem["calls"] for problem in blocks) == 3 * workflows.STEPS
    assert ("loaded partially" in servers[server, "ours"].log()) == (server == "lowvram")
    assert any(servers[server, "ours"].home.glob("inductor/*/*.py")) == (server == "compiled")


def test_status_shows_the_server_while_it_runs_and_after_it_is_stopped(servers, results, tmp_path):
    *_, (_, report) = results["sdxl", "ours"].result().values()
    server, command = servers["sdxl", "ours"], Command(tmp_path)
    deadline = time.monotonic() + 120
    while json.loads((server.home / "report.json").read_text())["ops"] != report["ops"]:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    print(command("status", server.process.pid).stdout)
    (status,) = command.json("status", server.process.pid)["processes"]
    assert (status["application"], status["running"], status["advice"]) == ("comfyui", True, [])
    assert status["ops"] == report["ops"]

    server.process.terminate()
    assert server.process.wait() == -signal.SIGTERM
    assert (
        "(comfyui) was stopped" in command("status", server.process.pid, CMPSHIM_CACHE_DIR=server.home / "cache").stdout
    )
