"""Ranks, workers, forks and exits; a GPU that our kernels cannot use; and memory over a million calls."""

import importlib.util
import json
import re
import shutil
import socket
import struct
import sys

import pytest

from conftest import BUILD, ROOT, SHIM, needs_gpu
from test_differential import linked_libraries
from test_preload import NO_GPU, compile_c, linked_to, real, stand_in

CUSTOM = {"mode": "custom", "assume_card": "50hx"}
PROGRAM = ROOT / "tests/clients/processes.py"
PATHS = {"PYTHONPATH": str(ROOT / "tests"), "OMP_NUM_THREADS": "1"}


def needs_torch_on_a_gpu(test):
    return needs_gpu(pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")(test))


@needs_torch_on_a_gpu
def test_two_ranks_share_one_cache_and_tuning_hangs_no_collective(shim):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    env = {**PATHS, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    run = shim(sys.executable, *torchrun, PROGRAM, "ranks", env=env, report=shim.folder / "rank-%p.json", **CUSTOM)
    reports = [json.loads(path.read_text()) for path in shim.folder.glob("rank-*.json")]
    assert (len(reports), run.warnings) == (2, [])
    assert len(shim.verdicts()) == sum(op["tuned"] for report in reports for op in report["ops"].values())


@needs_torch_on_a_gpu
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_workers_run_our_kernels_and_share_verdicts(shim, method):
    assert shim(sys.executable, PROGRAM, "workers", method, env=PATHS, **CUSTOM).warnings == []


@needs_torch_on_a_gpu
def test_forks_while_other_threads_tune(shim):
    run = shim(sys.executable, PROGRAM, "forks", env=PATHS, **CUSTOM)
    assert run.warnings == []
    assert all(op["vendor"] == 0 < op["tuned"] for op in run.report["ops"].values())


ENDINGS = ["main", "thread", "fork"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_exit_or_a_fork_while_eight_threads_are_inside(shim, tmp_path, ending):
    busy = compile_c(tmp_path / "busy", "busy.c", "-pthread", *stand_in(tmp_path, 13)[1:], *real("libcudnn.so.9"))
    run = shim(busy, ending, env=NO_GPU, report=tmp_path / "run-%p.json")
    (report,) = tmp_path.glob("run-*.json")
    assert json.loads(report.read_text())["ops"]["gemm"]["calls"] >= 8
    assert len(run.warnings) == 1


def test_trying_a_missing_device_again_registers_no_exit_handler(shim, tmp_path):
    """A child that is forked while another thread registers one hangs in its exit."""
    program = """import ctypes, sys
cublas, one, memory = ctypes.CDLL(sys.argv[1]), ctypes.byref(ctypes.c_float(1)), ctypes.c_void_p(256)
for _ in range(int(sys.argv[2])):
    cublas.cublasSgemm_v2(memory, 0, 0, 8, 8, 8, one, memory, 8, memory, 8, one, ctypes.c_void_p(4096), 8)"""
    stand_in(tmp_path, 13)
    printer = compile_c(tmp_path / "printer.so", "exit_handlers.c", "-shared")

    def handlers(calls):
        cublas = tmp_path / "libcublas.so.13"
        run = shim(sys.executable, "-c", program, cublas, calls, preload=(SHIM, printer), env=NO_GPU)
        assert (run.gemm["calls"], len(run.warnings)) == (calls, 1)
        return run.stdout.count("libcmpshim_core.so")

    assert handlers(100) == handlers(1) > 0


@needs_gpu
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_exit_or_a_fork_while_eight_threads_launch_and_tune(shim, tmp_path, ending):
    libraries = linked_to(*linked_libraries("cublas", "cudart"))
    busy = compile_c(tmp_path / "busy", "busy.c", "-DON_GPU", "-pthread", *libraries)
    # Once we stand aside, calls go on to this stand-in. The real cuBLAS can itself crash if it is called during exit.
    vendor = compile_c(tmp_path / "vendor.so", "stand_in.c", "-shared", "-DSTATUS=0")
    for _ in range(3):
        run = shim(busy, ending, preload=(SHIM, vendor), **CUSTOM)
        assert (run.gemm["custom"] >= 8, run.warnings) == (True, [])
    assert all(verdict["us"] for verdict in shim.verdicts())


def test_a_child_is_served_if_the_parent_has_only_made_descriptors(shim):
    program = """import ctypes, os, sys
cudnn, made = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
assert cudnn.cudnnBackendCreateDescriptor(1, ctypes.byref(made)) == 0
os.wait() if os.fork() else cudnn.cudnnConvolutionForward(*[None] * 13)"""
    assert shim(sys.executable, "-c", program, real("libcudnn.so.9")[0]).report["ops"]["conv"]["calls"] == 1


def for_other_gpus(library):
    """Relabels every kernel image in a library as one for a far newer architecture."""
    data = bytearray(library)
    # With the start of its first entry, since the rewriter's code holds the magic number too.
    for header in re.finditer(rb"\x50\xed\x55\xba\x01\0\x10\0.{8}[\x01\x02]\0\x01\x01", library, re.DOTALL):
        start = header.start()
        end = start + 16 + struct.unpack_from("<Q", data, start + 8)[0]
        start += 16
        while start < end:
            length, size = struct.unpack_from("<IQ", data, start + 4)
            struct.pack_into("<I", data, start + 28, 121)
            start += length + size
    return data


@needs_torch_on_a_gpu
@pytest.mark.parametrize("fault", ["no kernel image", "libcmpshim_core.so"])
def test_a_build_that_cannot_run_costs_a_warning_and_every_operation_goes_to_the_vendor(shim, fault):
    shutil.copytree(BUILD / "python", shim.folder / "python")
    if fault == "no kernel image":
        (shim.folder / "libcmpshim_core.so").write_bytes(for_other_gpus((BUILD / "libcmpshim_core.so").read_bytes()))
    program = """import torch
from adapter.operations import OPERATIONS
for operation in [*OPERATIONS.values()] * 2:
    inputs = operation.inputs(20)
    operation.assert_right(operation.function(*inputs), inputs)"""
    run = shim(sys.executable, "-c", program, preload=[shutil.copy(SHIM, shim.folder)], env=PATHS, **CUSTOM)
    assert [fault in warning for warning in run.warnings] == [True], run.warnings
    assert run.report is None or all(list(op["vendor_reasons"]) == ["no_device"] for op in run.report["ops"].values())


@needs_torch_on_a_gpu
def test_a_million_mixed_calls_leave_host_and_gpu_memory_flat(shim):
    pytest.importorskip("pynvml")
    run = shim(sys.executable, ROOT / "tests/clients/soak.py", 1_000_000, env=PATHS, tune_budget=5, **CUSTOM)
    print(run.stdout, {name: (op["custom"], op["tuned"]) for name, op in run.report["ops"].items()})
    assert sum(op["custom"] for op in run.report["ops"].values()) == 1_000_000
    assert run.warnings == []
    figures = json.loads(run.stdout.splitlines()[-1])
    # The first 300,000 calls fill the caches, the vendors' among them. 4 MiB over the rest is 6 bytes a call.
    assert all(
        figures[-1][name] - figures[2][name] < most for name, most in [("heap", 4), ("resident", 16), ("gpu", 4)]
    )
