"""Calls that go to the vendor undecoded, through the preload and the core over the emulator's cards."""

import shutil
import sys

import pytest

from adapter.processes import emulator_variables
from conftest import BUILD, SHIM
from test_preload import stand_in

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
def calls(shim, tmp_path):
    stand_in(tmp_path, 13)
    preload = shutil.copy(SHIM, tmp_path)
    core = tmp_path / "libcmpshim_core.so"
    core.symlink_to(BUILD / "tests/libemulated_core.so")
    variables = emulator_variables()
    runtimes = variables.pop("LD_PRELOAD")

    def run(cards, pin, devices_and_sizes):
        done = shim(
            *(sys.executable, "-c", PROGRAM, tmp_path / "libcublas.so.13", core, devices_and_sizes),
            preload=(runtimes, preload),
            env=variables | {"EMULATED_CARD": cards},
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
