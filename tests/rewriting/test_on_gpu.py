"""Rewritten kernels on a GPU, which assumes a CMP card."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cli.conftest import Command
from conftest import ROOT, needs_gpu
from machine_code import output_of

from .images import OWN, compiled, rewritten

CLIENTS = ROOT / "tests/clients"
SHARDS = 12
PROGRAM = r"""#include <cstdio>
__global__ void kernel(const float* x) { printf("%a %d\n", x[0] * x[1] + x[2], __dp4a(int(x[3]), -2, 1)); }
int main() {
  const float numbers[] = {1 + 0x1p-12F, 1 + 0x1p-12F, -1, 0x30201};
  float* x;
  cudaMalloc(&x, sizeof numbers);
  cudaMemcpy(x, numbers, sizeof numbers, cudaMemcpyDefault);
  kernel<<<1, 1>>>(x);
  return cudaDeviceSynchronize();
}"""
LINKED_PROGRAM = r"""#include <cuda.h>
#include <cstdio>
int main(int, char** arguments) {
  CUcontext context; CUmodule module; CUfunction kernel; CUdeviceptr x;
  float numbers[] = {1 + 0x1p-12F, 1 + 0x1p-12F, -1};
  void* parameters[] = {&x};
  const int failed = cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
    cuModuleLoad(&module, arguments[1]) || cuModuleGetFunction(&kernel, module, "kernel") ||
    cuMemAlloc(&x, sizeof numbers) || cuMemcpyHtoD(x, numbers, sizeof numbers) ||
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr) || cuMemcpyDtoH(numbers, x, 4);
  printf("%a\n", numbers[0]);
  return failed;
}"""

pytestmark = needs_gpu


def needs(*packages):
    return pytest.mark.skipif(
        not all(map(importlib.util.find_spec, packages)), reason=f"it needs {', '.join(packages)}"
    )


@pytest.fixture
def rewriting(shim):
    """None of our own kernels takes a call."""

    def run(*command, **settings):
        done = shim(
            *command,
            config='[[pin]]\nuse = "vendor"',
            rewrite="auto",
            assume_card="50hx",
            torch_adapter=False,
            **settings,
        )
        print(done.report["rewrite"], f"in {done.report['rewriting_seconds']:.1f} s")
        assert done.warnings == []
        assert done.report["rewrite"]["ffma"] > 0
        assert {"refused", "self_test"} & done.report["rewrite"]["skipped"].keys() == set()
        return done

    return run


@pytest.mark.parametrize("card", ["40hx", "50hx", "70hx", "90hx"])
def test_the_self_test_passes(tmp_path, card):
    assert Command(tmp_path).json("self-test", CMPSHIM_ASSUME_CARD=card)["self_test"] == "passed"


@pytest.mark.parametrize(
    ("options", "loading"),
    [
        ("-arch=native", "LAZY"),
        ("-arch=native", "EAGER"),
        ("-arch=native -cudart=shared -Xfatbin=-compress-all", "LAZY"),
        ("-arch=native -rdc=true", "LAZY"),
        ("-arch=compute_75 -code=compute_75", "LAZY"),
    ],
)
def test_a_plain_program_runs_the_rewritten_code(shim, rewriting, options, loading):
    """The product has a bit that a rounding loses."""
    program = compiled(shim.folder, "program", PROGRAM, *options.split())
    assert shim(program, rewrite="auto").stdout == "0x1.0008p-11 -6\n", "this card needs no rewriting"
    for cached in (0, 1):
        run = rewriting(program, env={"CUDA_MODULE_LOADING": loading})
        assert (run.stdout, run.report["rewrite"]["dp4a"], run.report["rewrite"]["cached"]) == (
            "0x1p-11 -6\n",
            1,
            cached,
        )


def test_a_program_that_links_to_the_driver_and_looks_nothing_up_is_reached(shim, rewriting):
    source = 'extern "C" __global__ void kernel(float* x) { x[0] = x[0] * x[1] + x[2]; }'
    cubin = compiled(shim.folder, "kernel.cubin", source, "-arch=native", "-cubin")
    (shim.folder / "linked.cpp").write_text(LINKED_PROGRAM)
    program = shim.folder / "linked"
    driver = re.search(r"/\S+/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]  # conftest has loaded it
    subprocess.run(["nvcc", "-cudart=none", f"{program}.cpp", "-Xlinker", driver, "-o", program], check=True)
    assert shim(program, cubin, preload=()).stdout == "0x1.0008p-11\n"
    assert rewriting(program, cubin).stdout == "0x1p-11\n"


@needs("cupy")
def test_the_math_library_keeps_its_promises_on_all_inputs(shim):
    names = sorted(
        set(re.findall(r"Function (\w+_[12]_\w+):", output_of("cuobjdump", "--dump-resource-usage", OWN["functions"])))
    )
    images = OWN["functions"], rewritten(OWN["functions"], shim.folder)[0]
    found = json.loads(shim(sys.executable, CLIENTS / "all_inputs.py", *images, *names, preload=()).stdout)
    print({name: f"{error:.1e} at {x!r}" for name, (count, error, x) in found.items() if count})
    assert {name: row for name, row in found.items() if row[1] > 4e-6 or (name.startswith("same") and row[0])} == {}
    assert sum(count > 0 for count, *_ in found.values()) > 30


@needs("torch", "cupy", "triton")
def test_compiled_graphs_backward_passes_and_the_vendors_libraries_agree_with_stock(shim, rewriting):
    import torch

    worker, files = (
        (sys.executable, "-m", "bench.rewriting.worker", "results"),
        (shim.folder / "stock", shim.folder / "ours"),
    )
    shim(*worker, files[0], preload=())
    rewriting(*worker, files[1])
    stock, ours = map(torch.load, files)
    errors = {name: float((ours[name] - right).norm() / right.norm()) for name, right in stock.items()}
    print(errors)
    assert {
        name: error for name, error in errors.items() if not error < (2e-3 if re.search("block|LoRA", name) else 4e-6)
    } == {}
    assert [name for name in ("cuFFT", "CuPy's functions", "GELU", "SGEMM, 4096³") if errors[name] == 0] == []


@needs("jax")
def test_jax_agrees_with_numpy(rewriting):
    program = """import jax, numpy as np
x = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
def work(m, x): return m.tanh(x) * m.exp(x) + m.log1p(abs(x)) / (2 + m.sin(x)) + abs(m.fft.fft(x))
print(jax.default_backend(), abs(jax.jit(lambda x: work(jax.numpy, x))(x) - work(np, x.astype(float))).max())"""
    backend, error = rewriting(
        sys.executable, "-c", program, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    ).stdout.split()
    assert backend == "gpu"
    assert float(error) < 1e-4


@needs("torch")
def test_factorisations_stay_as_accurate(shim, rewriting):
    command = sys.executable, CLIENTS / "factorisations.py"
    stock, ours = json.loads(shim(*command, preload=()).stdout), json.loads(rewriting(*command).stdout)
    print(stock, ours)
    assert {name: error / stock[name] for name, error in ours.items() if error > 1.5 * stock[name]} == {}


@needs("torch", "expecttest")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_opinfo_sample_differs_from_stock(shim, rewriting, shard):
    program, rest = (sys.executable, CLIENTS / "every_opinfo.py"), (shard, SHARDS, shim.folder / "stock.pt")
    same_order = {"PYTHONHASHSEED": "0"}
    shim(*program, "stock", *rest, preload=(), env=same_order)
    found = json.loads(rewriting(*program, "ours", *rest, env=same_order).stdout.splitlines()[-1])
    print(found["samples"], "samples, of which stock refuses", found["errors"], *found["differences"][:40], sep="\n")
    assert found["differences"] == []
    assert found["samples"] > 10 * found["errors"] + 500
