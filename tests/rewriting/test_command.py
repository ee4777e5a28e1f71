"""`cmpshim rewrite`, and what it does with images that it does not understand."""

import pytest
from elftools.elf.elffile import ELFFile

from cli.conftest import Command
from conftest import BUILD

from .images import OWN, compiled, cubins_in, rewritten

SOURCE = """extern "C" __global__ void first(float* x) { *x = x[1] * x[2] + x[3]; }
extern "C" __global__ void second(float* x) { *x = x[1] * x[2] + x[3] / x[4]; }"""


@pytest.fixture(scope="module")
def cubin(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("cubin"), "two.cubin", SOURCE, "-cubin", "-arch=sm_75")


def test_it_says_what_it_replaced_kept_and_skipped(tmp_path, cubin):
    cmpshim = Command(tmp_path)
    said = cmpshim("rewrite", cubin, "-o", "out", "--card", "50HX", CMPSHIM_REWRITE_EXEMPT="first").stdout.splitlines()
    assert said[0] == "Skipped first: rewrite_exempt names it."
    assert said[1].startswith("Rewriting: 1 kernel in 1 module; FFMA: ")
    assert said[1].endswith(" kept; DP4A: 0 replaced, 0 kept; skipped: 1 (exempt).")


@pytest.mark.parametrize(("card", "precision"), [("40hx", "fast"), ("90hx", "balanced"), ("170hx", "exact")])
def test_with_nothing_to_replace_it_copies_the_file(tmp_path, cubin, card, precision):
    output, said = rewritten(cubin, tmp_path, card, precision=precision)
    assert (output.read_bytes(), said["rewrite"]["modules"]) == (cubin.read_bytes(), 0)


@pytest.mark.parametrize("compression", ["none", "speed", "size"])
def test_each_compression_gives_the_same_code(tmp_path, cubin, compression):
    options = ["-fatbin", "-arch=sm_75", "-Xfatbin=-compress-all", f"--compress-mode={compression}"]
    output, said = rewritten(compiled(tmp_path, "two.fatbin", SOURCE, *options), tmp_path)
    assert said["rewrite"] == rewritten(cubin, tmp_path)[1]["rewrite"] | {"skipped": {"ptx": 1}}
    assert list(cubins_in(output, tmp_path)) == [75]


@pytest.mark.parametrize(
    ("section", "change", "reason"),
    [(".text.first", b"\xff\x01", "instruction"), (".nv.info.first", b"\x04\xee", "metadata")],
)
def test_a_kernel_that_is_not_understood_stays_as_it_is(tmp_path, cubin, section, change, reason):
    def sections_of(path):
        with path.open("rb") as file:
            return {section.name: (section["sh_offset"], section.data()) for section in ELFFile(file).iter_sections()}

    at, changed = sections_of(cubin)[section][0], tmp_path / "changed.cubin"
    changed.write_bytes(cubin.read_bytes()[:at] + change + cubin.read_bytes()[at + 2 :])
    output, said = rewritten(changed, tmp_path)
    assert (said["rewrite"]["kernels"], said["rewrite"]["skipped"]) == (1, {reason: 1})
    assert sections_of(output)[".text.first"][1] == sections_of(changed)[".text.first"][1]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda _: b"", "neither a fat binary, a cubin nor PTX"),
        (lambda cubin: cubin.read_bytes()[:-400], "cut short"),
        (lambda _: OWN["self_test"].read_bytes()[:-1], "cut short"),
        (lambda _: OWN["self_test"].read_bytes() * 2, "more follows"),
        (lambda _: (BUILD / "cmpshim").read_bytes(), "not a cubin"),
    ],
)
def test_a_bad_file_is_named_with_the_cause_and_nothing_is_written(tmp_path, cubin, contents, cause):
    (tmp_path / "bad").write_bytes(contents(cubin))
    (tmp_path / "out").write_text("mine")
    error = Command(tmp_path)("rewrite", "bad", "-o", "out", "--card", "50hx", status=1).stderr
    assert error.startswith("cmpshim: bad cannot be rewritten: ")
    assert cause in error
    assert (tmp_path / "out").read_text() == "mine"
