"""What the built libraries hold, need and export."""

import re
import subprocess
from collections import Counter

import pytest

import audit
import main_loops
from conftest import BUILD, SHIM
from machine_code import read_kernels

pytestmark = pytest.mark.xdist_group("libraries")  # the machine code is read once

CORE = BUILD / "libcmpshim_core.so"
LIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"}  # one library since glibc 2.34


@pytest.fixture(scope="module")
def kernels():
    return [kernel for library in BUILD.glob("libcmpshim*.so") for kernel in read_kernels(library)]


def needed(library):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", subprocess.check_output(["readelf", "-d", library], text=True)))


def exports(library):
    lines = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).splitlines()
    return {name for _, kind, name in map(str.split, lines) if kind != "A"}


@pytest.mark.parametrize("architecture", [75, 80, 86, 90])
def test_machine_code_passes_the_audit(kernels, architecture):
    built = [kernel for kernel in kernels if kernel.architecture == architecture]
    if not built:
        pytest.skip(f"this build has no sm_{architecture}")
    assert [fault for kernel in built for fault in audit.faults_of(kernel)] == []
    for policy, opcode in [("Half2Policy", "HFMA2"), ("SplitPolicy", "FMUL"), ("FfmaPolicy", "FFMA")]:
        counts = [
            kernel.opcodes[opcode]
            for kernel in built
            if re.search("gemm_tiled|conv_implicit", kernel.name) and policy in kernel.name
        ]
        assert min(counts) >= 128
    for family in ("attention_tiled", "norm_kernel", "softmax_kernel", "activation_kernel", "resample_kernel"):
        assert any(family in kernel.name for kernel in built)


def test_every_main_loop_of_a_product_is_mostly_arithmetic_on_sm_75():
    products = [kernel for kernel in read_kernels(CORE, 75, re.compile("cmpshim::gemm_tiled")) if kernel.listing]
    if not products:
        pytest.skip("this build has no sm_75")
    for kernel in products:
        loop = next(main_loops.main_loops(kernel))
        assert loop.arithmetic > 0.7 * loop.all, kernel.name


def test_the_assembler_knows_that_no_warp_of_half2_attention_diverges_on_sm_75():
    """Otherwise it guards every shuffle and barrier, in the main loops too."""
    kernels = [kernel for kernel in read_kernels(CORE, 75, re.compile("cmpshim::attention_half2")) if kernel.listing]
    if not kernels:
        pytest.skip("this build has no sm_75")
    assert [kernel.name for kernel in kernels if "BRA.DIV" in kernel.listing] == []


def test_the_counts_of_opcodes_are_those_of_the_listing():
    """The probe has every throttled instruction."""
    listed = [
        kernel
        for kernel in read_kernels(next(BUILD.glob("kernels/libprobe.a.p/*.o")), None, re.compile(""))
        if kernel.listing
    ]
    assert {"FFMA", "HMMA", "HFMA2"} <= {opcode for kernel in listed for opcode in kernel.opcodes}
    for kernel in listed:
        assert kernel.opcodes == Counter(instruction.opcode for instruction in kernel.code)


@pytest.mark.parametrize(
    ("space", "body", "fault"),
    [
        ("cmpshim", "*x = __fmaf_rn(x[0], x[1], x[2]);", "holds 1 FFMA"),
        ("cmpshim", "*x = expf(*x);", "FFMA"),
        ("cmpshim", "*x = __fma_rn(x[0], x[1], x[2]);", "holds 1 DFMA"),
        ("cmpshim", "*x = __dp4a(int(x[0]), int(x[1]), 1);", "IDP"),
        (
            "cmpshim",
            'int a = *x; asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%0},{%0,%0},{%0},{%0,%0};" : "+r"(a)); *x = a;',  # noqa: E501
            "HMMA",
        ),
        ("cmpshim", "float a[999]; for (int i = 0; i < *x; ++i) a[i] = x[i]; *x = a[int(x[1])];", "spills"),
        ("elsewhere", "*x = 1;", "outside namespace"),
    ],
)
def test_the_audit_fails_on_a_planted_fault(tmp_path, capsys, space, body, fault):
    source = tmp_path / "planted.cu"
    source.write_text(f"namespace {space} {{ __global__ void planted(float* x) {{ {body} }} }}")
    subprocess.run(["nvcc", "-arch=sm_75", "-fmad=false", "-c", source, "-o", tmp_path / "planted.o"], check=True)
    assert audit.main([tmp_path / "planted.o"]) == 1
    assert fault in capsys.readouterr().out


def test_the_audit_fails_where_it_finds_nothing_to_check():
    assert audit.main([SHIM]) == 1


def test_the_preload_needs_libc_alone():
    assert needed(SHIM) <= LIBC


def test_the_core_needs_no_vendor_library_and_no_cpp_runtime():
    assert {name for name in needed(CORE) if not name.startswith("ld-linux")} <= LIBC | {"libm.so.6"}


def test_the_core_exports_only_its_entries_for_the_preload_the_command_and_the_adapter():
    names = {name for name in exports(CORE) if not name.startswith("cmpshim_torch_")}
    assert names == {"cmpshim_core_entries", "cmpshim_core_services"}


def test_the_core_alone_holds_kernels():
    def has_kernels(file):
        return ".nv_fatbin" in subprocess.check_output(["readelf", "--sections", file], text=True)

    assert [has_kernels(file) for file in (CORE, SHIM, BUILD / "cmpshim")] == [True, False, False]


def test_the_preload_exports_only_hidden_versions_of_vendor_symbols_and_of_dlsym():
    names = exports(SHIM)
    assert {
        "cublasGemmEx@libcublas.so.12",
        "cublasSgemv_v2_64@libcublas.so.13",
        "cudnnBackendExecute@libcudnn.so.9",
    } <= names
    assert [name for name in names if not re.fullmatch(r"cu\w+@[^@]+|dlsym", name)] == []
