"""How the adapter gets into a real PyTorch, and what a fault on the way costs. None of this needs a GPU."""

import json
import shutil
import sys

import pytest

from conftest import BUILD, RELEASES, SHIM

#: Prints the overrides, after a check that PyTorch still works.
SHOW = """
import json, sys, torch
assert torch.nn.functional.silu(torch.zeros(1)).item() == 0
print(json.dumps(sys.modules["cmpshim"].overrides() if "cmpshim" in sys.modules else None))
"""


@pytest.fixture(params=list(RELEASES) or [pytest.param(None, marks=pytest.mark.skip(reason="torch is not installed"))])
def each_python(request):
    return RELEASES[request.param]


@pytest.fixture
def python():
    if not RELEASES:
        pytest.skip("torch is not installed")
    return next(iter(RELEASES.values()))


def append_to(file, text):
    file.write_text(file.read_text() + text)


def copy_of_the_build(folder):
    for library in BUILD.glob("libcmpshim*.so"):
        shutil.copy(library, folder)
    shutil.copytree(BUILD / "python", folder / "python")
    return folder


def test_the_preload_alone_loads_it_quietly_even_in_isolated_mode(shim, each_python):
    check = "\nassert torch._C._dispatch_has_kernel_for_dispatch_key('aten::layer_norm', 'AutogradCUDA')"
    run = shim(each_python, "-I", "-W", "error::UserWarning", "-c", SHOW + check)
    names = json.loads(run.stdout)
    assert {"scaled_dot_product_attention", "silu_", "softsign", "_linalg_eigh", "_conv_depthwise2d"} <= set(names)
    assert len(names) == 48
    assert (run.stderr, run.report) == ("", None)


def test_importlib_and_a_moved_build_work_too(shim, python, tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "link.so").symlink_to(copy_of_the_build(tmp_path / "a b") / SHIM.name)
    program = "import importlib; importlib.import_module('torch')" + SHOW + "print(open('/proc/self/maps').read())"
    names, maps = shim(python, "-c", program, preload=[tmp_path / "link.so"]).stdout.split("\n", 1)
    assert "silu" in names
    assert "a b/libcmpshim_core.so" in maps
    assert str(BUILD) not in maps


@pytest.mark.parametrize("first", ["import cmpshim, sys; assert 'torch' not in sys.modules", "import torch, sys; {}"])
def test_import_cmpshim_works_without_the_preload_and_never_imports_torch(shim, python, first):
    add_folder = f"sys.path.append({str(BUILD / 'python')!r}); import cmpshim"
    env = {} if "{}" in first else {"PYTHONPATH": str(BUILD / "python")}
    assert "silu" in json.loads(shim(python, "-c", first.format(add_folder) + SHOW, preload=(), env=env).stdout)


@pytest.mark.parametrize("options", [{"config": "torch_adapter = false"}, {"mode": "vendor"}])
def test_the_config_turns_it_off(shim, python, options):
    assert json.loads(shim(python, "-c", SHOW, **options).stdout) == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda build: (build / "libcmpshim_core.so").unlink(), "libcmpshim_core.so"),
        (lambda build: (build / "python/cmpshim/_torch/ops/norm.py").write_text("def ("), "norm.py"),
        (lambda build: append_to(build / "python/cmpshim/abi.json", " "), "is from another build"),
        (lambda build: shutil.rmtree(build / "python"), "there is no folder"),
    ],
    ids=["core", "module", "abi", "folder"],
)
def test_a_damaged_install_costs_one_warning(shim, python, tmp_path, damage, cause):
    damage(copy_of_the_build(tmp_path))
    run = shim(python, "-c", SHOW, preload=[tmp_path / SHIM.name])
    assert not json.loads(run.stdout)
    assert [cause in warning for warning in run.warnings] == [True]


def test_a_missing_core_is_one_warning_for_the_adapter_and_the_libraries_together(shim, python, tmp_path):
    (copy_of_the_build(tmp_path) / "libcmpshim_core.so").unlink()
    program = """import ctypes, torch
ctypes.CDLL("libcudnn.so.9").cudnnBackendCreateDescriptor(1, ctypes.byref(ctypes.c_void_p()))"""
    run = shim(python, "-c", program, preload=[tmp_path / SHIM.name])
    assert ["the vendor takes every call" in warning for warning in run.warnings] == [True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [("torch.__version__ = '3.0.0'", "3.0.0 is not supported"), ("del torch._C._cuda_getDevice", "_cuda_getDevice")],
)
def test_an_unknown_torch_costs_one_warning(shim, python, change, cause):
    program = f"import torch; {change}; import cmpshim; cmpshim.install()" + SHOW
    run = shim(python, "-c", program, env={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})
    assert json.loads(run.stdout) == []
    assert [cause in warning for warning in run.warnings] == [True]


def test_a_child_that_is_forked_after_the_import_is_still_served(shim, python):
    program = "import os, torch, cmpshim\nif os.fork() == 0: print(cmpshim.report()['format'])\nelse: os.wait()"
    assert shim(python, "-c", program).stdout == "1\n"


@pytest.mark.parametrize("options", [[], ["-X", "dev"], ["-X", "tracemalloc"]])
def test_a_python_that_imports_no_torch_is_left_as_it_was(shim, options):
    command = (
        sys.executable,
        *options,
        "-c",
        "import json, sys; print(sys.path, 'core' in open('/proc/self/maps').read())",
    )
    assert shim(*command).stdout == shim(*command, preload=()).stdout
