"""NVIDIA's disassembler reads back what the rewriter writes, for the chips that no test can run on."""

import copy
import os
import struct
from collections import Counter

import pytest

import machine_code
from conftest import ROOT
from test_preload import real

from .checker import compare, compare_files
from .images import ARCHITECTURES, OWN, compiled, cubins_in, fat_binaries_in, rewritten
from .listing import read_cubin

#: For each vendor library, the kilobytes of cubins that are checked for each chip.
SAMPLE = int(os.environ.get("REWRITING_SAMPLE", "250"))
OLD_TOOLS = ROOT / ".venv/old-disassembler/bin"


def both_sides(image, folder, card="50hx"):
    output, said = rewritten(image, folder, card)
    return cubins_in(image, folder), cubins_in(output, folder), said


@pytest.mark.parametrize(
    ("name", "card"),
    [("functions", "50hx"), ("patterns", "50hx"), ("patterns", "70hx"), ("self_test", "50hx"), ("self_test", "40hx")],
)
def test_our_own_corpus(tmp_path, name, card):
    old, new, said = both_sides(OWN[name], tmp_path, card)
    assert said["skips"] == []
    kernels, replaced = 0, Counter()
    for architecture in ARCHITECTURES:
        cubins = [read_cubin(side[architecture], with_registers=True) for side in (old, new)]
        for sign, cubin in zip((1, -1), cubins, strict=True):
            for code in cubin.kernels.values():
                replaced["ffma"] += sign * sum(i.opcode == "FFMA" for i in code)
                replaced["dp4a"] += sign * sum(i.name.startswith("IDP.4A") for i in code)
        faults, changed = compare(*cubins)
        assert faults == []
        assert changed > 0
        kernels += changed
    assert {"kernels": kernels, **replaced} == {key: said["rewrite"][key] for key in ("kernels", "ffma", "dp4a")}


@pytest.mark.parametrize("card", ["50hx", "70hx"])
def test_the_self_test_has_each_form_that_ggml_needs_and_keeps_no_dp4a(tmp_path, card):
    old, new, said = both_sides(OWN["self_test"], tmp_path, card)
    before, after = (read_cubin(side[75]).kernels for side in (old, new))
    assert any(i.opcode == "BRXU" for i in before["branches"])
    assert len(after["branches"]) > len(before["branches"])
    assert any(i.opcode == "IDP" and i.operands[2].startswith("c[") for i in before["dot_products"])
    assert said["rewrite"]["dp4a_kept"] == 0


def test_one_free_register_is_enough_for_dp2a(tmp_path):
    code = read_cubin(both_sides(OWN["patterns"], tmp_path)[1][75]).kernels["spilling_bytes"]
    assert "PRMT IDP PRMT IDP" in " ".join(i.opcode for i in code)


@pytest.mark.parametrize(
    ("threads", "limit", "fence", "grows"),
    [
        (896, 255, "", True),
        (897, 255, "", False),
        (0, 255, "", False),
        (128, 64, "", False),
        (128, 255, "__threadfence()", False),
    ],
)
def test_warps_are_given_up_for_dp4a_only_where_every_launch_still_fits(tmp_path, threads, limit, fence, grows):
    """The kernel uses all of its 64 registers. Its bounds are then changed."""
    source = (ROOT / "tests/rewriting/corpus/patterns.cu").read_text().partition("/// The same with DP4A.")[2]
    old = compiled(tmp_path, "old.cubin", source.replace("\n}", f"{fence};}}"), "-arch=sm_75", "-cubin")
    image = old.read_bytes()
    for form, kind, *values in (("<HH", [0x1B03], 64, limit), ("<HHI", [0x0504, 12], 1024, threads)):
        before, after = (struct.pack(form, *kind, value) for value in values)
        assert image.count(before) == 1
        image = image.replace(before, after)
    old.write_bytes(image)
    new, said = rewritten(old, tmp_path, "40hx")
    assert compare_files(old, new) == ([], 1)
    assert (read_cubin(new).registers["spilling_bytes"] > 64, said["rewrite"]["dp4a_kept"] == 0) == (grows, grows)


def check_a_sample(library, architectures, tmp_path):
    left = dict.fromkeys(architectures, 1000 * SAMPLE)
    kernels = 0
    for image in fat_binaries_in(real(library)[0]):
        if max(left.values()) < 100 * SAMPLE or len(image) > 2000 * SAMPLE:
            continue
        (tmp_path / "sample.fatbin").write_bytes(image)
        output, said = rewritten(tmp_path / "sample.fatbin", tmp_path)
        if said["rewrite"]["kernels"] == 0:
            continue
        old, new = cubins_in(tmp_path / "sample.fatbin", tmp_path), cubins_in(output, tmp_path)
        for architecture in left.keys() & old.keys():
            if (
                old[architecture].stat().st_size <= left[architecture]
                and old[architecture].read_bytes() != new[architecture].read_bytes()
            ):
                faults, changed = compare_files(old[architecture], new[architecture])
                assert faults == []
                kernels += changed
                left[architecture] -= old[architecture].stat().st_size
        left = {architecture: size - 20 * SAMPLE for architecture, size in left.items()}
    print(kernels, "kernels")
    assert kernels > 0


@pytest.mark.parametrize("library", ["libcublas.so.13", "libcublasLt.so.13", "libcusolver.so.12", "libcusparse.so.12"])
def test_a_sample_of_a_vendors_library(tmp_path, library):
    check_a_sample(library, [75, 80, 86], tmp_path)


@pytest.mark.skipif(not OLD_TOOLS.exists(), reason="it needs the old disassembler that .ci/run installs")
def test_a_sample_of_what_turing_runs_of_cublas_12(tmp_path, monkeypatch):
    monkeypatch.setattr(machine_code, "tool_path", lambda: str(OLD_TOOLS))
    check_a_sample("libcublas.so.12", [70], tmp_path)


@pytest.fixture(scope="module")
def self_test(tmp_path_factory):
    old, new, _ = both_sides(OWN["self_test"], tmp_path_factory.mktemp("planted"))
    return read_cubin(old[75], with_registers=True), read_cubin(new[75], with_registers=True)


def swap_factor(i):
    i.operands[1] = "R1"


def change_number(i):
    i.operands[2] = "-1.5"


def lose_stall(i):
    i.stall = 1


def lose_wait(i):
    i.wait = 0


def move_target(i):
    i.target -= 1


@pytest.mark.xdist_group("planted")
@pytest.mark.parametrize(
    ("kernel", "name", "plant", "fault"),
    [
        ("witness", "FMUL", swap_factor, "has another value"),
        ("branches", "-1.5625", change_number, "has another value"),
        ("witness", "FMUL", lose_stall, "is read too early"),
        ("witness", "FMUL", lose_wait, "has not been waited for"),
        ("dot_products", "PRMT", swap_factor, "has another value"),
        ("dot_products", "IDP", lose_stall, "is read too early"),
        ("branches", "BSSY", move_target, "other pieces|leads elsewhere"),
    ],
)
def test_the_checker_finds_a_planted_fault(self_test, kernel, name, plant, fault):
    old, new = copy.deepcopy(self_test)
    plant(next(i for i in new.kernels[kernel] if name in (i.opcode, *i.operands)))
    faults, _ = compare(old, new)
    assert any(words in found for found in faults for words in fault.split("|")), faults
