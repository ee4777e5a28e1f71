"""Hosts other than PyTorch: users of dlsym, CuPy, JAX, ONNX Runtime, CTranslate2 and ggml's pattern; and profilers."""

import importlib.util
import json
import math
import os
import shutil
import sys
from pathlib import Path

import pytest

from adapter.processes import NEWEST, Worker
from conftest import BUILD, ROOT, SHIM, SLOW_VENDOR, needs_gpu
from test_preload import compile_c, real, real_cublas, stand_in


@pytest.fixture
def look_up(tmp_path):
    return compile_c(tmp_path / "look_up", "look_up.c", "-ldl")


@pytest.mark.parametrize("major", [12, 13])
def test_a_function_from_the_real_librarys_handle_comes_through_us(shim, look_up, major):
    run = shim(look_up, real_cublas(major)[0])
    assert run.stdout == shim(look_up, real_cublas(major)[0], preload=()).stdout
    assert run.stdout.endswith(" 1 1 1\n")
    assert (run.gemm["calls"], run.stderr) == (1, "")


@pytest.mark.parametrize("major", [12, 14])
def test_it_reaches_that_library_and_no_other_preload(shim, tmp_path, look_up, major):
    other = compile_c(tmp_path / "other.so", "stand_in.c", "-shared", "-DSTATUS=55")
    run = shim(look_up, stand_in(tmp_path, major)[1], preload=(SHIM, other))
    assert run.stdout.split()[0] == str(major)
    assert (run.report is not None) == (major == 12)


def test_cudnn_still_finds_its_own_sub_libraries(shim):
    program = """import ctypes, sys
made = ctypes.c_void_p()
cudnn = ctypes.CDLL(sys.argv[1])
print(cudnn.cudnnBackendCreateDescriptor(1, ctypes.byref(made)), cudnn.cudnnBackendDestroyDescriptor(made))
print(cudnn.cudnnConvolutionForward(*[None] * 13) != 0)"""
    run = shim(sys.executable, "-c", program, real("libcudnn.so.9")[0])
    assert run.stdout == "0 0\nTrue\n"
    assert run.report["ops"]["conv"]["calls"] == 1


@pytest.mark.parametrize("place", [0, 1, 2])
def test_other_preloads_keep_their_rtld_next(shim, tmp_path, place):
    preload = [compile_c(tmp_path / f"{name}.so", "wrapper.c", "-shared", f'-DNAME="{name}"', "-ldl") for name in "ab"]
    preload.insert(place, SHIM)
    assert (
        shim(sys.executable, "-c", "import ctypes; ctypes.CDLL(None).puts(b'c')", preload=preload).stdout == "a b c\n"
    )


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("scope", ["RTLD_NEXT", "RTLD_DEFAULT"])
def test_another_hook_on_dlsym_still_sees_look_ups(shim, tmp_path, look_up, place, scope):
    preload = [compile_c(tmp_path / "hook.so", "wrapper.c", "-shared", f"-DHOOKS_DLSYM={scope}", "-ldl")]
    preload.insert(place, SHIM)
    run = shim(look_up, stand_in(tmp_path, 13)[1], preload=preload)
    assert "saw cudnnBackendExecute\n" in run.stdout
    assert (run.report is not None) == (place == 0), "a hook in front of ours goes straight to glibc"


def test_a_profiler_sees_a_range_around_each_tuning_and_each_launch(tmp_path):
    headers = Path(shutil.which("nvcc")).resolve().parent.parent / "include"
    tool = compile_c(tmp_path / "profiler.so", "profiler.c", "-shared", f"-I{headers}")
    env = {"NVTX_INJECTION64_PATH": str(tool), "RANGES": str(tmp_path / "ranges")}
    worker = Worker((NEWEST or [None])[0], mode="custom", env=env)
    assert worker.run(["adapter.test_norms", "test_softmax_from_fp16_to_fp32", {"dim": 1}])[0] is None
    worker.close()
    assert (tmp_path / "ranges").read_text().splitlines() == [
        "domain cmpshim",
        "push tuning softmax f16 outer=40 length=64 inner=1 out=f32 aligned=1",
        "pop",
        "push f16_softmax_rows",
        "pop",
    ]


@needs_gpu
@pytest.mark.parametrize("host", ["cupy", "jax"])
def test_cupy_and_jax_run_on_our_kernels(shim, host):
    if not importlib.util.find_spec(host):
        pytest.skip(f"{host} is not installed")
    # XLA's own kernels are out of our reach.
    env = {"XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    run = shim(sys.executable, ROOT / "tests/clients/arrays.py", host, mode="custom", assume_card="50hx", env=env)
    print(run.stdout, run.stderr[-2000:], run.report["ops"]["gemm"], run.report["ops"]["conv"])
    assert run.gemm["custom"] == run.gemm["calls"] >= 4
    assert host == "cupy" or run.report["ops"]["conv"]["custom"] >= 2
    assert all(error < (1.5e-3 if "float16" in name else 1e-5) for name, error in json.loads(run.stdout).items())
    assert run.warnings == []


@needs_gpu
@pytest.mark.parametrize("options", [{"mode": "custom"}, {"mode": "auto"}])
@pytest.mark.parametrize(("host", "variable"), [("onnxruntime", "ONNX_MODEL"), ("ctranslate2", "CT2_MODEL")])
def test_a_pretrained_encoder_in_other_runtimes(shim, host, variable, options):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    command = sys.executable, ROOT / "tests/clients/runtimes.py", host, os.environ[variable]
    stock, run = shim(*command, preload=()), shim(*command, assume_card="50hx", **options)
    theirs, ours = (json.loads(done.stdout.splitlines()[-1]) for done in (stock, run))
    errors = {name: math.dist(ours[name], theirs[name]) / math.hypot(*theirs[name]) for name in theirs}
    print(errors, run.gemm, run.report["ops"]["conv"])
    assert all(error < (2e-5 if name in ("float32", "convolution") else 1e-2) for name, error in errors.items())
    assert run.gemm["calls"] >= 24
    assert run.warnings == []
    if options["mode"] == "custom":
        assert run.gemm["vendor"] == 0
        assert run.report["ops"]["conv"]["custom"] == (host == "onnxruntime")


@needs_gpu
@pytest.mark.parametrize("options", [{"mode": "custom"}, {"preload": (SHIM, SLOW_VENDOR)}])
def test_ggmls_pattern(shim, options):
    program = """import ctypes, sys
plugin = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
print([plugin.count_wrong_outputs(tokens, captured) for tokens, captured in [(500, 1), (500, 0), (500, 1), (1, 1)]])"""
    run = shim(sys.executable, "-c", program, BUILD / "tests/libggml_pattern.so", assume_card="50hx", **options)
    assert run.stdout == "[0, 0, 0, 0]\n"
    assert (run.gemm["calls"], run.gemm["tuned"], run.warnings) == (4, 1, [])
    assert run.gemm["custom"] >= (4 if "mode" in options else 1)
