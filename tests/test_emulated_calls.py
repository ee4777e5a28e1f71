"""Whole calls of cuBLAS, cuBLASLt and cuDNN, through the preload and the core over the emulator's cards."""

import json
import shutil
import sys

import pytest

from adapter.processes import emulator_variables
from conftest import BUILD, SHIM
from test_preload import CLIENTS, compile_c, real, stand_in

VENDORS_STATUS = 13
PROGRAM = """import ctypes, sys
cublas, core = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
a, c = (ctypes.c_float * 256)(*[1] * 256), (ctypes.c_float * 256)()
for device, size in eval(sys.argv[3]):
    core.cudaSetDevice(device)
    print(cublas.cublasSgemm_v2(a, 0, 0, size, size, size, one, a, 16, a, 16, zero, c, 16))
print(cublas.cublasGetStreamQueries())"""


@pytest.fixture
def emulated(shim, tmp_path):
    preload = shutil.copy(SHIM, tmp_path)
    (tmp_path / "libcmpshim_core.so").symlink_to(BUILD / "tests/libemulated_core.so")
    variables = emulator_variables()
    runtimes = variables.pop("LD_PRELOAD")

    def run(*arguments, cards="50hx", **options):
        env = variables | {"EMULATED_CARD": cards}
        return shim(sys.executable, *arguments, preload=(runtimes, preload), env=env, **options)

    return run


@pytest.fixture
def calls(emulated, tmp_path):
    stand_in(tmp_path, 13)

    def run(cards, pin, devices_and_sizes):
        done = emulated(
            *("-c", PROGRAM, tmp_path / "libcublas.so.13", tmp_path / "libcmpshim_core.so", devices_and_sizes),
            cards=cards,
            config=f'[[pin]]\nuse = "vendor"\n{pin}\n[[pin]]\nuse = "f32_split_64x64"\n',
        )
        assert done.warnings == []
        *statuses, decoded = map(int, done.stdout.split())  # only decoding asks for the stream
        return [status == VENDORS_STATUS for status in statuses], decoded, done

    return run


def test_a_call_that_the_vendor_keeps_on_one_card_is_still_ours_on_another(calls):
    to_vendor, decoded, run = calls("50hx,50hx", "device = 0", [(0, 8), (1, 8)] * 3)
    assert to_vendor == [True, False] * 3
    assert decoded == 1 + 3
    assert (run.gemm["custom"], run.gemm["vendor_reasons"]) == (3, {"pin": 3})


def test_each_repeat_counts_for_its_own_problem_and_other_sizes_stay_ours(calls):
    to_vendor, decoded, run = calls("50hx", "k = { max = 8 }", [(0, 8), (0, 16), (0, 2), (0, 8)] * 3)
    assert to_vendor == [True, False, True, True] * 3
    assert decoded == 2 + 3
    assert [(problem["calls"], problem["use"] == "vendor") for problem in run.report["problems"]] == [
        (6, True),
        (3, False),
        (3, True),
    ]


@pytest.fixture
def cudnn(tmp_path):
    (tmp_path / "versions").write_text("libcudnn.so.9 { cudnn*; };")
    linking = f"-Wl,-soname,libcudnn.so.9,--version-script={tmp_path / 'versions'}"
    return compile_c(tmp_path / "libcudnn.so.9", "stand_in_cudnn.c", "-shared", f"-DSTATUS={VENDORS_STATUS}", linking)


def expect_tuned_and_right(run, op):
    assert json.loads(run.stdout) == {"statuses": [0] * 3, "is_right": True}
    assert [run.report["ops"][op][count] for count in ("custom", "vendor", "tuned")] == [3, 0, 1]
    assert run.warnings == []


@pytest.mark.parametrize("major", [12, 13])
def test_a_product_on_cublaslts_real_descriptors_is_tuned_and_run(emulated, major):
    library = real(f"libcublasLt.so.{major}")[0]
    run = emulated(CLIENTS / "descriptors.py", "matmul", library, mode="custom")
    expect_tuned_and_right(run, "gemm")
    assert "bias=1 activation=" in run.report["problems"][0]["key"]


@pytest.mark.parametrize("plan", ["convolution", "wgrad"])
def test_a_plan_of_cudnns_is_tuned_and_run(emulated, cudnn, plan):
    expect_tuned_and_right(emulated(CLIENTS / "descriptors.py", plan, cudnn, mode="custom"), "conv")


def test_a_plan_that_the_vendor_keeps_gives_its_status_and_leaves_the_output_to_it(emulated, cudnn):
    run = emulated(CLIENTS / "descriptors.py", "convolution", cudnn, config="[[pin]]\nuse = 'vendor'")
    assert json.loads(run.stdout) == {"statuses": [VENDORS_STATUS] * 3, "is_right": False}
    assert run.report["ops"]["conv"]["vendor_reasons"] == {"pin": 3}
