"""A cuBLAS and cuDNN program (tests/gpu) under the preload. It checks the numbers; the report, who ran."""

import re
import shutil

import pytest

from conftest import BUILD, SHIM, SLOW_VENDOR, needs_gpu
from test_libraries import exports

pytestmark = needs_gpu
SLOWED = {"preload": (SHIM, SLOW_VENDOR), "assume_card": "50hx"}
CUSTOM = {"mode": "custom", "assume_card": "50hx"}


def client(shim, tests, **options):
    run = shim(BUILD / "tests/vendor_client", f"--gtest_filter={tests}", "--gtest_brief=1", **options)
    made = int(re.search(r"calls made: (\d+)", run.stdout)[1])
    assert made > 0
    assert run.warnings == []
    assert run.report is None or run.gemm["calls"] == made
    return run


def test_the_client_covers_every_exported_cublas_symbol(shim):
    listed = shim(BUILD / "tests/vendor_client", "--gtest_list_tests", preload=()).stdout
    exported = {name.split("@")[0] for name in exports(SHIM) if name.startswith("cublas")}
    assert set(re.findall(r"AreRight/(cublas\w+)", listed)) == exported - {"cublasLtMatmulAlgoGetHeuristic"}


def test_the_client_agrees_with_the_vendor(shim):
    assert client(shim, "*Symbols*:Gemv.*:*Invalid*", preload=()).report is None


def test_every_symbol_runs_on_our_kernels(shim):
    assert client(shim, "*Symbols*:Gemv.*", **CUSTOM).gemm["vendor"] == 0


def test_every_symbol_is_tuned_against_the_vendor_and_runs_once(shim):
    run = client(shim, "*Symbols*:Gemv.*")
    assert run.gemm["tuned"] == len(run.report["problems"]) > 0
    assert shim.verdicts()
    assert all("vendor" in verdict["us"] for verdict in shim.verdicts())


def test_the_cases_run_on_our_kernels(shim):
    assert client(shim, "*Numbers*", **CUSTOM).gemm["vendor"] == 0


def test_the_kernels_also_run_from_the_ptx_of_the_oldest_architecture(shim):
    tests = "--gtest_filter=*odd*:*aligned_kk*:*gelu*:*overflow*:*normal_k1000*:*tiny*:*narrowing*:*Probe*"
    env = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_CACHE_PATH": str(shim.folder)}
    output = shim(BUILD / "tests/kernels_on_gpu", tests, preload=(), env=env).stdout
    assert "SKIPPED" not in output
    assert int(re.search(r"PASSED +\] (\d+)", output)[1]) > 30


@pytest.mark.parametrize(
    ("condition", "tuned"),
    [
        ("CIsAddedOnce*", 2),
        ("OneInf*", 0),
        ("ANewShapeInsideACapture", 0),
        ("ANewShapeWhileAnotherThreadCaptures", 1),
    ],
)
def test_conditions_behind_the_slowed_vendor(shim, condition, tuned):
    run = client(shim, f"Conditions.{condition}", **SLOWED)
    assert (run.gemm["vendor"], run.gemm["tuned"], len(shim.verdicts())) == (0, tuned, tuned)


def test_two_threads_keep_their_streams_in_order(shim):
    run = client(shim, "Conditions.TwoThreads*", **SLOWED)
    assert run.gemm["vendor"] == 0
    assert run.gemm["tuned"] > 0, "the second thread need not wait for its turn to tune"


@pytest.mark.parametrize("condition", ["ANewShape*Capture", "ANewShape*Captures"])
def test_the_probe_does_not_break_a_capture(shim, condition):
    assert client(shim, f"Conditions.{condition}", mode="custom").gemm["vendor"] == 0


@pytest.mark.alone
@pytest.mark.parametrize(("scratch_mb", "in_place"), [(0, "table"), (128, "predicted")])
def test_with_no_memory_only_a_call_that_needs_no_scratch_is_tuned(shim, scratch_mb, in_place):
    run = client(shim, "Conditions.NoMemoryForScratch", scratch_mb=scratch_mb, **CUSTOM)
    assert [problem["reason"] for problem in run.report["problems"]] == ["table", in_place, "predicted"]
    assert run.gemm["vendor"] == 0


def test_the_applications_error_state_is_kept(shim):
    assert client(shim, "Conditions.TheApplicationsLastErrorIsKept", **CUSTOM).gemm["custom"] == 1


def test_invalid_and_empty_calls_reach_the_vendor(shim):
    assert client(shim, "Conditions.Invalid*", **CUSTOM).gemm["vendor_reasons"] == {"unknown_call": 5}


def test_the_vendors_f16_modes_are_measured_only_when_allowed(shim):
    client(shim, "Conditions.EveryInterfaceInF16")
    assert not any("vendor_f16" in verdict["us"] for verdict in shim.verdicts())
    client(shim, "Conditions.EveryInterfaceInF16", config="allow_unguarded = true")
    assert ["vendor_f16" in verdict["us"] for verdict in shim.verdicts()[3:]] == [True] * 3
    assert "vendor_f16_pedantic" in shim.verdicts()[3]["us"]
    run = client(shim, "Conditions.EveryInterfaceInF16", config="allow_unguarded = true\n[[pin]]\nuse = 'vendor_f16'")
    assert run.gemm["candidates"] == {"vendor_f16": 3}


def test_a_call_that_the_table_sends_to_the_vendor_allocates_nothing(shim):
    run = shim(BUILD / "bench/overhead", preload=(SHIM, BUILD / "bench/libidle_vendor.so"))
    assert list(run.gemm["vendor_reasons"]) == ["table"]
    assert list(run.report["ops"]["conv"]["vendor_reasons"]) == ["table"]
    allocations = dict(re.findall(r"^\| (.+) \| \S+ \| (\d+) \|$", run.stdout, re.MULTILINE))
    del allocations["cudnnConvolutionForward"]
    assert list(allocations.values()) == ["0"] * 4


def convolutions(shim, test, **options):
    run = shim(BUILD / "tests/vendor_client", f"--gtest_filter=Convolutions.{test}", **options)
    assert run.warnings == []
    return run.report["ops"]["conv"]


def test_a_convolution_that_adds_to_its_output_is_tuned_in_scratch_through_both_interfaces(shim):
    conv = convolutions(shim, "TheOldOutput*", **SLOWED)
    assert (conv["custom"], conv["tuned"]) == (2, 2)


def test_in_a_capture_a_direct_kernel_stands_in_for_fft(shim):
    conv = convolutions(shim, "*InsideACapture*", **SLOWED)
    assert (conv["custom"], conv["candidates"]["f32_conv_fft"]) == (4, 2)


@pytest.mark.parametrize("test", ["*WhileAnotherThreadCaptures", "TwoStreams*"])
def test_fft_loads_cufft_itself_and_disturbs_no_other_thread(shim, test):
    conv = convolutions(shim, test, **SLOWED)
    assert list(conv["candidates"].items()) == [("f32_conv_fft", conv["calls"])]


def test_our_kernels_and_plans_outlive_a_reset_of_the_device(shim):
    conv = convolutions(shim, "AfterTheDeviceIsReset", **SLOWED)
    assert (conv["custom"], conv["candidates"]["f32_conv_fft"]) == (4, 2)


def test_with_no_cufft_a_large_filter_runs_directly(shim):
    linked = shim("ldd", BUILD / "tests/vendor_client", preload=()).stdout
    runtime_alone = shutil.copy(re.search(r"libcudart\S+ => (\S+)", linked)[1], shim.folder)
    conv = convolutions(shim, "*AnotherThread*", preload=(SHIM, runtime_alone, SLOW_VENDOR), assume_card="50hx")
    assert conv["custom"] == 1
    assert "f32_conv_fft" not in conv["candidates"]
