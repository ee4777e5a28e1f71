"""The hooks on the driver, against a stand-in that saves what it is given."""

import json
import shutil
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cli.conftest import Command, copy_of_the_build
from conftest import BUILD, ROOT, SHIM
from test_preload import compile_c

from .driver import answer_self_tests, stand_in_driver
from .images import FAT_MAGIC, OWN, compiled, cubins_in, rewritten

FUNCTIONS = ["cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary"]
FUNCTIONS += ["cuLibraryLoadData", "cuLibraryLoadFromFile"]
SOURCE = 'extern "C" __global__ void axpy(float* x) { *x = x[1] * x[2] + x[3] + __dp4a(int(x[4]), int(x[5]), 1); }'

pytestmark = pytest.mark.xdist_group("loading")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compile_c(folder / "liblinked.so", "linked_to_driver.c", "-shared", stand_in_driver(folder))
    compiled(folder, "options.fatbin", SOURCE, "-fatbin", "-arch=compute_75", "-code=compute_75", "-maxrregcount=64")
    compiled(folder, "axpy.ptx", SOURCE, "-ptx", "-arch=compute_75")
    compiled(folder, "ptx.fatbin", SOURCE, "-fatbin", "-arch=compute_75", "-code=compute_75", "-Xfatbin=-compress-all")
    compiled(folder, "axpy.fatbin", SOURCE, "-fatbin", "-arch=compute_75", "-code=sm_75,sm_80,sm_90")
    for architecture, cubin in cubins_in(folder / "axpy.fatbin", folder).items():
        cubin.rename(folder / f"{architecture}.cubin")
    return folder


class Rig:
    def __init__(self, shim, files):
        self.shim, self.files, self.preload = shim, files, SHIM
        self.loaded = shim.folder / "loaded"

    def with_cards(self, *cards):
        home = self.shim.folder / "install"
        home.mkdir()
        self.preload = shutil.copy(SHIM, home)
        (home / "libcmpshim_core.so").symlink_to(BUILD / "libcmpshim_core.so")
        answer_self_tests(home, cards)
        return self

    def command(self, *calls):
        calls = [
            {"function": "cuLibraryLoadData", **call, "image": str(self.files / call.get("image", "75.cubin"))}
            for call in calls
        ]
        return sys.executable, "-I", ROOT / "tests/clients/loads.py", json.dumps(calls)

    def variables(self, **more):
        return {"LD_LIBRARY_PATH": str(self.files), "CHIPS": "75", "LOADED": str(self.loaded), **more}

    def __call__(self, *calls, env=(), **settings):
        shutil.rmtree(self.loaded, ignore_errors=True)
        self.loaded.mkdir()
        settings = {"rewrite": "auto", "assume_card": "50hx" if self.preload == SHIM else "none", **settings}
        run = self.shim(*self.command(*calls), preload=[self.preload], env=self.variables(**dict(env)), **settings)
        run.statuses, run.images = json.loads(run.stdout), [file.read_bytes() for file in sorted(self.loaded.iterdir())]
        run.counts = run.report and run.report["rewrite"]
        return run

    def stock(self, name="75.cubin"):
        return (self.files / name).read_bytes()

    def ours(self, name="75.cubin", card="50hx", **settings):
        return rewritten(self.files / name, self.shim.folder, card, **settings)[0].read_bytes()

    def cubins(self):
        """Of the first image that was loaded."""
        fat_binary = shutil.copy(self.loaded / "000", self.shim.folder / "loaded.fatbin")
        return {chip: cubin.read_bytes() for chip, cubin in cubins_in(fat_binary, self.shim.folder).items()}


@pytest.fixture
def rig(shim, files, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Rig(shim, files)


@pytest.mark.parametrize("way", ["handle", "global", "linked", "asked", "linked_and_asked", "as_the_runtime"])
def test_every_function_is_hooked_however_it_is_found(rig, way):
    run = rig(
        *({"function": function, "way": way} for function in FUNCTIONS), env={"GLOBAL": "1"} if way == "global" else {}
    )
    assert run.images == [rig.ours()] * 6 != [rig.stock()] * 6
    assert run.counts == {
        "modules": 6,
        "kernels": 6,
        "ffma": 6,
        "ffma_kept": 0,
        "dp4a": 6,
        "dp4a_kept": 0,
        "cached": 5,
        "skipped": {},
    }
    assert (run.statuses, run.stderr) == ([0] * 6, "")


@pytest.mark.parametrize(
    ("way", "settings"),
    [
        ("linked", {"rewrite": "off"}),
        ("as_the_runtime", {"rewrite": "off"}),
        ("handle", {"mode": "vendor"}),
        ("of_a_later_release", {}),
    ],
)
def test_what_leaves_every_image_alone(rig, way, settings):
    run = rig({"way": way}, **settings)
    assert (run.images, run.report, run.stderr) == ([rig.stock()], None, "")
    assert not rig.shim.cache.exists()


@pytest.mark.parametrize(("card", "precision"), [("40hx", "balanced"), ("50hx", "exact")])
def test_no_ffma_is_split_where_that_is_slower_or_not_allowed(rig, card, precision):
    run = rig({}, assume_card=card, precision=precision)
    assert run.images == [rig.ours(card=card, precision=precision)]
    assert (run.counts["ffma"], run.counts["dp4a"]) == (0, 1)


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_wrapped_fat_binary_outlasts_the_call(rig, has_cache):
    cache = rig.shim.cache if has_cache else "/proc/none"
    run = rig(*[{"image": "axpy.fatbin", "wrapped": True, "preserved": True}] * 2, cache_dir=cache)
    assert rig.cubins() == {75: rig.ours()}
    assert run.images == run.images[:1] * 4
    assert ["are not kept" in warning for warning in run.warnings] == ([] if has_cache else [True])


@pytest.mark.parametrize("image", ["axpy.ptx", "ptx.fatbin"])
def test_ptx_is_compiled_once_and_rewritten(rig, image):
    for linked in (rig.files / "75.cubin", "missing"):
        run = rig({"image": image}, env={"LINKED": str(linked)})
        assert (run.images[0] if image.endswith("ptx") else rig.cubins()[75]) == rig.ours()


def test_a_fat_binarys_own_options_are_not_lost(rig):
    run = rig({"image": "options.fatbin"}, env={"LINKED": str(rig.files / "75.cubin")})
    assert (run.images, run.counts["skipped"]) == ([rig.stock("options.fatbin")], {"ptx": 1})


@pytest.mark.parametrize(("call", "env"), [({"option": 0}, {}), ({}, {"CURRENT": "-1"}), ({}, {"LINKED": "missing"})])
def test_ptx_that_we_cannot_compile_as_the_driver_would_is_left_to_it(rig, call, env):
    run = rig({"image": "axpy.ptx", **call}, env={"LINKED": str(rig.files / "75.cubin"), **env})
    assert (run.images, run.counts["skipped"]) == ([rig.stock("axpy.ptx")], {"ptx": 1})


def test_an_image_that_the_driver_refuses_is_loaded_as_it_was(rig):
    run = rig({}, {"function": "cuModuleLoad"}, env={"FAULT": "refuse", "ACCEPTED": str(rig.files / "75.cubin")})
    assert (run.statuses, run.images) == ([0, 0], [rig.stock()] * 2)
    assert (run.counts["modules"], run.counts["skipped"]) == (0, {"refused": 2})


def test_what_is_not_understood_goes_to_the_driver_which_gives_its_own_status(rig):
    fat, cubin = rig.stock("axpy.fatbin"), rig.stock()
    images = {
        "text": b"no code",
        "long": fat[:8] + struct.pack("Q", 1 << 39) + fat[16:],
        "new": cubin[:8] + b"\x09" + cubin[9:],
    }
    for name, contents in images.items():
        (rig.shim.folder / name).write_bytes(contents)
    calls = [{"image": rig.shim.folder / name} for name in images]
    run = rig(*calls, {"function": "cuModuleLoad", "image": "missing"})
    assert (run.statuses, run.images) == ([0, 200, 0, 301], [images["text"], images["new"]])
    assert (run.counts["skipped"], run.stderr) == ({"format": 2, "damaged": 1}, "")
    assert rig({"function": "cuModuleLoadData"}, env={"CURRENT": "-1"}).statuses == [201]


@pytest.mark.parametrize(
    ("call", "config"), [({}, '["other", "a?py"]'), ({}, '"libffi"'), ({"function": "cuModuleLoad"}, '"75.cu"')]
)
def test_a_kernel_a_library_or_a_file_can_be_exempt(rig, call, config):
    assert rig(call).images == [rig.ours()]
    run = rig(call, config=f"rewrite_exempt = {config}")
    assert (run.images, run.counts["skipped"]) == ([rig.stock()], {"exempt": 1})


@pytest.mark.parametrize("options", ["-Wl,-z,now", "-Wl,-z,lazy", "-fno-plt", "-no-pie -fno-pic"])
def test_a_program_that_links_to_the_driver_is_reached(rig, options):
    source, program = rig.shim.folder / "main.c", rig.shim.folder / "main"
    source.write_text("int cuModuleLoad(); int main(int n, char** words) { return cuModuleLoad(&words[0], words[1]); }")
    compile_c(program, source, *options.split(), rig.files / "libcuda.so.1")
    rig.loaded.mkdir()
    rig.shim(program, rig.files / "75.cubin", env=rig.variables(), rewrite="auto", assume_card="50hx")
    assert (rig.loaded / "000").read_bytes() == rig.ours()


@pytest.mark.parametrize("rewrite", ["auto", "off"])
def test_a_library_may_keep_a_function_in_a_variable_of_its_name(rig, rewrite):
    source, library = rig.shim.folder / "pointers.c", rig.shim.folder / "libpointers.so"
    source.write_text("""#include <dlfcn.h>
int (*cuModuleLoad)(void*, char*);
int load(char* file) {
  cuModuleLoad = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuModuleLoad");
  return cuModuleLoad(&file, file);
}""")
    compile_c(library, source, "-shared")
    rig.loaded.mkdir()
    program = f"import ctypes; ctypes.CDLL({str(library)!r}).load({bytes(rig.files / '75.cubin')!r})"
    rig.shim(sys.executable, "-c", program, env=rig.variables(), rewrite=rewrite, assume_card="50hx")
    assert (rig.loaded / "000").read_bytes() == (rig.ours() if rewrite == "auto" else rig.stock())


@pytest.mark.parametrize("rewrite", ["auto", "off"])
def test_finding_the_driver_does_not_fix_the_settings(rig, rewrite):
    program = """import ctypes, os
ctypes.CDLL("libcuda.so.1").cuGetProcAddress
os.environ["CMPSHIM_PRECISION"] = "exact"
import cmpshim
print(cmpshim.report()["precision"])"""
    assert rig.shim(sys.executable, "-c", program, env=rig.variables(), rewrite=rewrite).stdout == "exact\n"


def test_a_variable_that_is_set_before_the_first_load_counts(rig):
    rig.loaded.mkdir()
    program = f"""import ctypes, os
load = ctypes.CDLL("libcuda.so.1").cuModuleLoad
os.environ["CMPSHIM_REWRITE"] = "off"
load(ctypes.byref(ctypes.c_void_p()), {bytes(rig.files / "75.cubin")!r})"""
    rig.shim(sys.executable, "-c", program, env=rig.variables(), assume_card="50hx")
    assert (rig.loaded / "000").read_bytes() == rig.stock()


def test_a_driver_that_is_told_to_compile_ptx_gets_the_originals_after_one_warning(rig):
    run = rig({}, {}, env={"CUDA_FORCE_PTX_JIT": "1"})
    assert run.images == [rig.stock()] * 2
    assert ["CUDA_FORCE_PTX_JIT" in warning for warning in run.warnings] == [True]


def test_our_own_kernels_are_exempt(rig):
    program = f"""import ctypes, re
core = {str((BUILD / "libcmpshim_core.so").resolve())!r}
load = ctypes.CDLL("libcuda.so.1").cuLibraryLoadData
lines = [line for line in open("/proc/self/maps") if core in line and " r" in line]
spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
magic = re.compile({FAT_MAGIC!r})
images = [at + found.start() for at, end in spans for found in magic.finditer(ctypes.string_at(at, end - at))]
print([load(ctypes.byref(ctypes.c_void_p()), ctypes.c_void_p(image), 0, 0, 0, 0, 0, 0) for image in images].count(0))"""
    run = rig.shim(
        sys.executable,
        "-c",
        program,
        env=rig.variables(LOADED=str(rig.shim.folder), CHIPS="75,90"),
        rewrite="auto",
        assume_card="50hx",
    )
    assert int(run.stdout) > 0
    assert run.report is None


@pytest.mark.parametrize(
    ("fault", "words"),
    [("wrong", '"tile" gave another result'), ("ignored", "not what ran"), ("crash", "without an answer")],
)
def test_nothing_is_rewritten_unless_the_self_test_passes(rig, fault, words):
    run = rig({}, {}, env={"FAULT": fault})
    assert (run.images, run.counts["skipped"]) == ([rig.stock()] * 2, {"self_test": 2})
    assert [words in warning for warning in run.warnings] == [True]
    assert rig({}).images == [rig.ours() if fault == "crash" else rig.stock()], "a wrong result is remembered"


def test_the_self_test_runs_once_also_where_the_host_reaps_all_children(rig):
    rig.with_cards("50hx", "50hx")
    assert [rig({}, env={"CHIPS": "75,75", "REAP": "1"}).images for _ in range(2)] == [[rig.ours()]] * 2
    assert (rig.shim.folder / "install/runs").read_text() == "\n\n"


def test_a_healthy_card_gets_nothing(rig):
    run = rig.with_cards("healthy")({})
    assert (run.images, run.report, run.stderr) == ([rig.stock()], None, "")
    assert rig({"image": "90.cubin"}, env={"CHIPS": "90,89"}).images == [rig.stock("90.cubin")]
    assert (rig.shim.folder / "install/runs").read_text() == "\n"


def test_a_healthy_card_beside_a_cmp_card_keeps_its_own_code(rig):
    rig.with_cards("50hx", "healthy")({"image": "axpy.fatbin"}, env={"CHIPS": "75,86"})
    assert rig.cubins() == {75: rig.ours(), 80: rig.stock("80.cubin")}


@pytest.mark.parametrize(
    ("other", "chips", "image"),
    [("healthy", "75,75", "75.cubin"), ("healthy", "80,89", "80.cubin"), ("40hx", "75,75", "75.cubin")],
)
def test_code_that_cards_share_gets_only_what_suits_them_all(rig, other, chips, image):
    run = rig.with_cards("50hx", other)(
        {"image": image}, {"image": image, "function": "cuModuleLoadData"}, env={"CHIPS": chips}
    )
    assert run.images == [rig.stock(image) if other == "healthy" else rig.ours(image, "40hx"), rig.ours(image)]
    assert run.counts["skipped"] == {"mixed_cards": 1}


def test_processes_that_start_together_share_a_cache(rig):
    def start(number):
        folder = rig.shim.folder / str(number)
        folder.mkdir()
        call = rig.command({"image": OWN["patterns"]})
        rig.shim(*call, env=rig.variables(LOADED=str(folder)), rewrite="auto", assume_card="50hx", report="")
        return (folder / "000").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        images = set(pool.map(start, range(4)))
    run = rig({"image": OWN["patterns"]})
    assert (set(run.images), run.counts["cached"]) == (images, 1)


def test_the_summary_and_status_say_what_was_done(rig):
    cmpshim, said = Command(rig.shim.folder), "1 kernel in 1 module; FFMA: 1 replaced, 0 kept; DP4A: 1 replaced, 0 kept"
    cmpshim.variables |= rig.variables(LOADED=str(rig.shim.folder), CMPSHIM_REWRITE="auto", CMPSHIM_ASSUME_CARD="50hx")
    run = cmpshim("run", "--", *rig.command({}, {"image": "axpy.ptx"}))
    assert run.stderr == f"cmpshim: rewrote {said}; skipped: 1 (ptx)\n"
    *_, client, calls = rig.command({})
    waiting = f"""import glob, runpy, subprocess, time
runpy.run_path({str(client)!r}, run_name="__main__")
while not glob.glob("cache/status/*.json"): time.sleep(0.1)
subprocess.run([{str(cmpshim.program)!r}, "status"])"""
    assert f"Rewriting: {said}." in cmpshim("run", "--", sys.executable, "-c", waiting, calls).stdout


@pytest.mark.parametrize(
    ("variables", "status", "said"),
    [
        ({}, 0, "the self-test passed, replacing FFMA by FMUL and FADD, and DP4A by DP2A"),
        ({"CMPSHIM_ASSUME_CARD": "40hx"}, 0, "the self-test passed, replacing DP4A by IMAD"),
        ({"CHIPS": "89"}, 0, "this card needs none"),
        ({"FAULT": "wrong"}, 1, 'the self-test failed: the kernel "tile" gave another result'),
    ],
)
def test_the_self_test_by_hand(rig, variables, status, said):
    variables = (
        rig.variables(
            CMPSHIM_ASSUME_CARD="50hx", CUDA_VISIBLE_DEVICES="GPU-00", LD_PRELOAD=SHIM, CMPSHIM_REWRITE="auto"
        )
        | variables
    )
    assert Command(rig.shim.folder)("self-test", status=status, **variables).stdout == f"Rewriting: {said}.\n"


def test_doctor_repeats_the_self_test_and_shows_it(rig, tmp_path):
    cmpshim = Command(
        tmp_path,
        copy_of_the_build(tmp_path / "emulated", BUILD / "tests/checked_command", BUILD / "tests/libemulated_core.so"),
    )
    cmpshim.variables |= rig.variables(
        EMULATED_CARD="50hx", ASAN_OPTIONS="detect_leaks=0", CMPSHIM_PYTHON=str(ROOT / "tests/clients/stand_in_python")
    )
    assert (
        "Rewriting is off; the self-test failed: the kernel"
        in cmpshim("doctor", FAULT="wrong", CMPSHIM_ASSUME_CARD="50hx", CMPSHIM_REWRITE="off").stdout
    )
    (gpu,) = cmpshim.json("doctor", CMPSHIM_ASSUME_CARD="50hx")["gpus"]
    assert (gpu["self_test"], gpu["rewriting"][:24]) == ("passed", "on; the self-test passed")
