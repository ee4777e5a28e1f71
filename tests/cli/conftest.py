"""Runs the cmpshim command with a home of its own."""

import json
import os
import shutil
import subprocess

import pytest

from conftest import BUILD, ROOT


class Command:
    def __init__(self, folder, program=BUILD / "cmpshim"):
        self.folder = folder
        self.cache = folder / "cache"
        self.program = program
        self.variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("CMPSHIM_", "XDG_", "LD_PRELOAD"))
        }
        self.variables |= {"HOME": str(folder), "CMPSHIM_CACHE_DIR": str(self.cache)}

    def __call__(self, *arguments, status=0, stdin="", **variables):
        done = subprocess.run(
            [self.program, *map(str, arguments)],
            env=self.variables | {name: str(value) for name, value in variables.items()},
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path


def copy_of_the_build(folder, command=BUILD / "cmpshim", core=BUILD / "libcmpshim_core.so"):
    folder.mkdir()
    (folder / "libcmpshim_core.so").symlink_to(core)
    for part in ("libcmpshim.so", "python"):
        (folder / part).symlink_to(BUILD / part)
    return shutil.copy(command, folder / "cmpshim")


@pytest.fixture
def cmpshim(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def without_gpu(cmpshim):
    cmpshim.variables["CUDA_VISIBLE_DEVICES"] = ""
    return cmpshim


@pytest.fixture(scope="session")
def emulated_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulated") / "install"
    return copy_of_the_build(folder, BUILD / "tests/checked_command", BUILD / "tests/libemulated_core.so")


@pytest.fixture
def on_a_50hx(tmp_path, emulated_program):
    """The command over the emulator's card, with a stand-in for the application's Python."""
    command = Command(tmp_path, emulated_program)
    command.variables |= {
        "EMULATED_CARD": "50hx",
        "ASAN_OPTIONS": "detect_leaks=0",
        "CMPSHIM_PYTHON": str(ROOT / "tests/clients/stand_in_python"),
    }
    return command
