"""How the build finds CUDA, and that it needs nothing of cuDNN's."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import BUILD, ROOT

MESON = Path(sys.executable).with_name("meson")
pytestmark = pytest.mark.skipif(not (MESON.exists() and shutil.which("nvcc")), reason="there are no build tools")


def test_our_declarations_of_cudnn_are_the_vendors(tmp_path):
    header = (ROOT / "interpose/cudnn/api.hpp").read_text()
    values = re.findall(r"\b(CUDNN_\w+) = (\d+)", header)
    assert len(values) > 100
    lines = ['#include "interpose/cudnn/api.hpp"', "#include <type_traits>"]
    lines += [f"static_assert({name} == {value});" for name, value in values]
    lines += [f"static_assert(std::is_same_v<{a}, {b}>);" for a, b in re.findall(r"using (\w+) = (.+);", header)]
    lines += [f"static_assert(sizeof({name}) == 4);" for name in re.findall(r"enum (\w+) : unsigned", header)]
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    of_a_client = next(line for line in (BUILD / "build.ninja").read_text().splitlines() if "WITH_CUDNN_H" in line)
    folders = [f"-isystem{folder}" for folder in re.findall(r"-isystem ?(/\S+)", of_a_client)]
    compiler = ["g++", "-std=c++20", "-fsyntax-only", "-DCMPSHIM_WITH_CUDNN_H", f"-I{ROOT}", *folders]
    subprocess.run([*compiler, tmp_path / "check.cpp"], check=True)


def configure(tmp_path, script, **variables):
    """With an nvcc that runs `script` and then the real one."""
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("nvcc")} "$@"\n')
    nvcc.chmod(0o755)
    variables["PATH"] = f"{nvcc.parent}:{MESON.parent}:{os.environ['PATH']}"
    return subprocess.run(
        [MESON, "setup", tmp_path / "build", ROOT, "-Dwheel=true", "-Dcuda-archs=75"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def real_folders():
    printed = subprocess.run(
        ["nvcc", "--dryrun", "-E", "-x", "cu", "/dev/null"], capture_output=True, text=True, check=True
    )
    return re.search(r'INCLUDES="-I([^"]+)', printed.stderr)[1], re.findall(r'"-L([^"]+)"', printed.stderr)[-1]


def test_a_distributions_toolkit_is_found_whatever_else_is_installed(tmp_path):
    """Its headers are the compiler's own, so nvcc names no folder for them. Its libraries are in the multiarch one."""
    headers, libraries = real_folders()
    multiarch = tmp_path / "usr/lib/x86_64-linux-gnu"
    multiarch.mkdir(parents=True)
    (multiarch / "libcudart_static.a").symlink_to(Path(libraries) / "libcudart_static.a")
    script = f"""[ "$1" = --dryrun ] && echo '#$ LIBRARIES=  -L{multiarch}/stubs -L{multiarch}' >&2 && exit"""
    done = configure(tmp_path, script, CPLUS_INCLUDE_PATH=headers, CUDA_HOME=str(tmp_path / "another"))
    assert done.returncode == 0, done.stdout
    rules = (tmp_path / "build/build.ninja").read_text()
    assert set(re.findall(r"\S+libcudart\S+", rules)) == {str(multiarch / "libcudart_static.a")}
    assert "CUDNN_H" not in rules


def test_another_toolkits_headers_are_refused(tmp_path):
    (tmp_path / "cuda_runtime_api.h").write_text("#define CUDART_VERSION 11050\n")
    script = f"""[ "$1" = --dryrun ] && echo '#$ INCLUDES="-I{tmp_path}"' >&2 && exit"""
    assert "but cuda_runtime_api.h has CUDART_VERSION 11050" in configure(tmp_path, script).stdout


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exit 127", "No working nvcc was found"),
        ('[ "$1" = --version ] && echo "Cuda compilation tools, release 11.5, V11.5.119" && exit', "is of CUDA 11.5"),
    ],
)
def test_no_nvcc_or_too_old_a_one_is_named(tmp_path, script, cause):
    done = configure(tmp_path, script)
    assert cause in done.stdout
    assert "first in PATH" in done.stdout
