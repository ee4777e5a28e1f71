"""What programs may rely on. Each file in tests/data/surface lists what has been released, and may only grow."""

import ast
import re

import pytest

from cli.conftest import Command
from conftest import BUILD, ROOT, SHIM
from test_emulated_calls import calls, emulated  # noqa: F401 - fixtures
from test_libraries import exports


def released(name):
    return set((ROOT / "tests/data/surface" / f"{name}.txt").read_text().splitlines())


def flags_under(cmpshim, *words):
    text = cmpshim(*words, "--help").stdout.partition("Examples:")[0]
    options, _, commands = text.partition("Subcommands:" if "Subcommands:" in text else "SUBCOMMANDS:")
    found = {" ".join([*words, flag]) for flag in re.findall(r"^ +(?:-\w, *)?(--[\w-]+)", options, re.MULTILINE)}
    return found.union(
        *(flags_under(cmpshim, *words, name) for name in re.findall(r"^  (\w[\w-]*) ", commands, re.MULTILINE))
    )


def settings_of(cmpshim):
    """Each key with its default, and the variable that sets it."""
    shown = cmpshim.json("config", "show", CMPSHIM_CACHE_DIR="")["settings"]
    defaults = {key: setting["value"].replace(str(cmpshim.folder), "~") for key, setting in shown.items()}
    variables = {f"CMPSHIM_{key.upper()}": value or "report.json" for key, value in defaults.items()}
    given = cmpshim.json("config", "show", **variables)["settings"]
    return {f"{key} = {defaults[key]!r} from {given[key]['source']}" for key in shown}


def fields_in(value, path=""):
    """Names that are data, such as those of candidates, are left out."""
    if isinstance(value, list):
        return set().union(*(fields_in(item, f"{path}[]") for item in value))
    if isinstance(value, dict) and not path.endswith(("candidates", "_reasons", "skipped", "us", "_runs", "_gflop")):
        return set().union(*(fields_in(item, f"{path}.{key}") for key, item in value.items()))
    return {path.lstrip(".")}


def python_functions():
    module = ast.parse((BUILD / "python/cmpshim/__init__.py").read_text())
    functions = (node for node in module.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"))
    return {f"{node.name}({ast.unparse(node.args)})" for node in functions}


@pytest.fixture
def cmpshim(tmp_path):
    return Command(tmp_path)


def test_the_preloads_symbols():
    assert released("symbols") - exports(SHIM) == set()


def test_the_commands_and_their_flags(cmpshim):
    assert released("flags") - flags_under(cmpshim) == set()


def test_the_settings_their_defaults_and_their_variables(cmpshim):
    assert released("settings") - settings_of(cmpshim) == set()


def test_the_reports_fields(calls):  # noqa: F811
    *_, run = calls("50hx", "k = 1", [(0, 8)])
    assert released("report") - fields_in(run.report) == set()


def test_the_python_packages_functions():
    assert released("python") - python_functions() == set()
