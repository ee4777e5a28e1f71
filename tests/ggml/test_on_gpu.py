"""Packaged builds of llama.cpp and Ollama under the preload, assuming a 50HX.

LLAMA_CPP names the folder of llama.cpp's programs, OLLAMA the program, and GGUF a small trained model in fp16.
"""

import contextlib
import ctypes
import functools
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from bench.comfyui.server import environment

from conftest import ROOT, SHIM, needs_gpu

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(not {"LLAMA_CPP", "GGUF"} <= os.environ.keys(), reason="LLAMA_CPP or GGUF is not set"),
]

#: A small model's calls are too short to pay, so they are forced.
SETTINGS = {"assume_card": "50hx", "mode": "custom"}
PROMPT = "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday. " * 4 + "Monday, Tuesday,"


def program(name):
    return Path(os.environ["LLAMA_CPP"]) / f"llama-{name}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @functools.cache
    def quantised(kind="Q4_K_M"):
        file = tmp_path_factory.mktemp("model") / f"{kind}.gguf"
        subprocess.run([program("quantize"), os.environ["GGUF"], file, kind], check=True, capture_output=True)
        return file

    return quantised


def expect_ours(report, *parts):
    print(report["rewrite"], report["ggml"])
    assert report["rewrite"]["dp4a"] > 0
    assert report["rewrite"]["skipped"] == {}
    for part in parts:
        assert report["ggml"][part]["custom"] > 0
        assert report["ggml"][part]["vendor_reasons"] == {}


def completion(file):
    return program("completion"), "-m", file, "-ngl", 99, "-c", 512, "-no-cnv", "--temp", 0, "-n", 8, "-p", PROMPT


def test_llama_cpp_generates_text_with_and_without_cuda_graphs(shim, model):
    runs = [shim(*completion(model()), env=env, **SETTINGS) for env in ({}, {"GGML_CUDA_DISABLE_GRAPHS": "1"})]
    for run in runs:
        assert run.stdout.removeprefix(PROMPT).startswith(" Wednesday, Thursday")
        expect_ours(run.report, "products", "attention")
        assert run.report["rewrite"]["dp4a_kept"] == 0
    with_graphs, without = (run.report["ggml"]["attention"]["custom"] for run in runs)
    assert with_graphs < without, "a graph's replays are not counted"


def report_of_a_perplexity_like_stocks(shim, file, batch, cache, settings):
    text = shim.folder / "text.txt"
    text.write_text("".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))))
    command = [program("perplexity"), "-m", file, "-ngl", 99, "-fa", "on", "-ctk", cache, "-ctv", cache]
    command += ["-f", text, "-c", 512, "-b", batch, "--chunks", 96 if batch > 1 else 6]
    stock, ours = shim(*command, preload=()), shim(*command, **settings)
    expected, found = (float(re.search(r"PPL = ([\d.]+)", run.stdout + run.stderr)[1]) for run in (stock, ours))
    print(f"stock {expected}, ours {found}, rewritten in {ours.report['rewriting_seconds']:.1f} s")
    assert found == pytest.approx(expected, rel=0.005)
    return ours.report


@pytest.mark.parametrize("kind", ["Q4_K_M", "Q8_0", "IQ4_XS"])
@pytest.mark.parametrize(("batch", "cache"), [(512, "f16"), (512, "q8_0"), (1, "f16")])
def test_perplexity_is_within_half_a_percent_of_stocks(shim, model, kind, batch, cache):
    report = report_of_a_perplexity_like_stocks(shim, model(kind), batch, cache, SETTINGS)
    expect_ours(report, "attention", *["products"] * (batch > 1))


def test_a_40hx_generates_with_imad_and_ggmls_vector_kernel(shim, model):
    report = report_of_a_perplexity_like_stocks(shim, model(), 1, "f16", {"assume_card": "40hx"})
    expect_ours(report)
    assert report["ggml"]["attention"]["vendor_reasons"]["vector_kernel"] > 0


@contextlib.contextmanager
def memory_left(mebibytes):
    driver, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(free.value - (mebibytes << 20))) == 0
    try:
        yield
    finally:
        driver.cuMemFree_v2(block)


@pytest.mark.alone
def test_a_nearly_full_card_is_enough_wherever_it_is_for_stock(shim, model):
    command = *completion(model()), "-fit", "off"
    shim(*command, **SETTINGS)  # the self-test runs once, and needs room for a context of its own
    too_little, enough = 0, 2048
    while enough - too_little > 8:
        middle = (too_little + enough) // 2
        with memory_left(middle):
            completes = shim(*command, preload=(), may_fail=True).status == 0
        too_little, enough = (too_little, middle) if completes else (middle, enough)
    for spare, is_ours in (0, False), (128, False), (512, True):
        with memory_left(enough + spare):
            assert (shim(*command, **SETTINGS).report["ggml"]["products"]["custom"] > 0) == is_ours


@pytest.mark.skipif("OLLAMA" not in os.environ, reason="OLLAMA is not set")
def test_ollamas_runner_generates_text(tmp_path, model):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        host = f"127.0.0.1:{unused.getsockname()[1]}"
    variables = environment(tmp_path, SHIM, report=tmp_path / "report-%p.json", **SETTINGS)
    variables |= {"HOME": str(tmp_path), "OLLAMA_HOST": host, "OLLAMA_MODELS": str(tmp_path / "models")}
    variables |= {"OLLAMA_NEW_ENGINE": "1", "OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_CONTEXT_LENGTH": "512"}
    variables |= {"OLLAMA_NO_CLOUD": "1"}
    (tmp_path / "Modelfile").write_text(f"FROM {model()}\n")
    request = {"model": "small", "prompt": PROMPT, "raw": True, "stream": False}
    request["options"] = {"temperature": 0, "repeat_penalty": 1, "num_predict": 8}
    ollama = os.environ["OLLAMA"]
    with subprocess.Popen([ollama, "serve"], env=variables, start_new_session=True) as server:
        try:
            while subprocess.run([ollama, "list"], env=variables, check=False).returncode != 0:
                assert server.poll() is None
                time.sleep(0.5)
            subprocess.run([ollama, "create", "small"], cwd=tmp_path, env=variables, check=True)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://{host}/api/generate", json.dumps(request).encode(), 600) as reply:
                assert json.load(reply)["response"].startswith(" Wednesday, Thursday")
            time.sleep(3)  # the runner is killed in the end, and leaves the report that it last wrote
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    reports = [json.loads(file.read_text()) for file in tmp_path.glob("report-*.json")]
    expect_ours(max(reports, key=lambda report: report["ops"]["gemm"]["calls"]), "products", "attention")
