"""From Nsight Compute's output to the tables of docs/models.md."""

import csv
import importlib.util
import io
import subprocess
import sys

import pytest
from bench.models import ncu, processes, tables, timing
from bench.models.projection import Counts, Rates, kernels_of, operations_of, seconds_in_auto
from bench.models.results import Results

from conftest import RELEASES, ROOT

RATES = {"ffma": 32e3, "fmul_fadd": 32e5, "hfma2_mma": 32e5, "widen": 32e5, "narrow": 32e4, "tensor": 2048e3}
CARD = {"operations": RATES, "bytes_per_second": 1e6, "launch_seconds": 0, "compute_capability": 75}


def kernel(name="void at::native::<unnamed>::plain<4, at::Half>(int)", launches=1, **opcodes):
    opcodes = {key.replace("_", "."): count for key, count in opcodes.items()}
    return {"name": name, "launches": launches, "opcodes": opcodes}


def call(name, repeats, *kernels, bytes_in=0, bytes_out=0):
    return {"call": name, "repeats": repeats, "bytes_in": bytes_in, "bytes_out": bytes_out, "kernels": list(kernels)}


def seconds_of(counts, rates, bytes_in=0):
    return kernels_of(call("any", 1, counts, bytes_in=bytes_in))[0].seconds(rates)


# On CARD: the product takes 1 s on tensor cores and 0.1 s on ours; the sum is bound by memory, at 0.01 s.
SUM = call("add.Tensor [x, y]", 10, kernel(FFMA=1, LDG_E=99), bytes_in=10_000)
STOCK = [call("linear.default [x]", 2, kernel(HMMA_16816_F32=1000, LDG_E=99), bytes_in=1000), SUM]
OURS = [call("linear.default [x]", 2, kernel(HFMA2_MMA=9000, LDG_E=99), kernel(FADD=1000), bytes_in=1000), SUM]


@pytest.mark.parametrize(
    ("opcode", "operations"),
    [
        ("FFMA.RM", ("ffma", 32)),
        ("FMUL32I", ("fmul_fadd", 32)),
        ("HFMA2.MMA", ("hfma2_mma", 32)),
        ("HADD2", ("hfma2_mma", 32)),
        ("HADD2.F32", ("widen", 32)),
        ("F2FP.F16.F32.PACK_AB", ("narrow", 32)),
        ("HMMA.16816.F32", ("tensor", 16 * 8 * 16)),
        ("HMMA.1688.F32.TF32", ("tf32", 16 * 8 * 8)),
        ("IMMA.8816.S8.S8", ("imma", 8 * 8 * 16)),
        ("IDP.4A.S8.S8", ("dp4a", 32)),
        ("IDP.2A.LO.S16.S8", ("dp2a", 32)),
        ("DMMA.16x8x4", ("tensor", 16 * 8 * 4)),
        ("HGMMA.64x256x16.F32", ("tensor", 16 * 256 * 16)),
        ("IMAD.MOV.U32", None),
    ],
)
def test_an_opcode_stands_for_so_many_operations(opcode, operations):
    assert operations_of(opcode) == operations


def test_a_tensor_core_instruction_is_never_taken_to_be_free():
    with pytest.raises(ValueError, match="UTCHMMA is unknown"):
        operations_of("UTCHMMA")


def test_a_kernel_takes_its_launch_and_the_longer_of_arithmetic_and_memory():
    rates = Rates(**{**CARD, "launch_seconds": 0.5})
    counts = kernel(launches=2, FFMA=2000, FMUL=100_000, LDG_E=100_000)
    assert seconds_of(counts, rates, 1_000_000) == pytest.approx(4)
    assert seconds_of(counts, rates, 4_000_000) == pytest.approx(5)


@pytest.mark.parametrize(
    ("kernels", "moved"),
    [
        ([kernel(LDG_E_U16=2, STG_E_128=1, STS=9, LDS_128=9, LDGDEPBAR=9)], [128 + 512]),
        ([kernel(LDG_E_LTC128B=1, LDGSTS_E_BYPASS_128=1, ST_E_64=1)], [128 + 512 + 256]),
        ([kernel(LDG_E_128=1000)], [1000]),
        ([kernel(LDG_E=1, STG_E=2), kernel(LDG_E=1000, STG_E=1)], [128 + 256, 1000 + 256 + 128]),
        ([kernel(UTMALDG_3D=1, UTMASTG_3D=1, LDG_E=1)], [1000 + 300]),
    ],
)
def test_a_kernel_moves_its_stores_and_its_loads_of_distinct_bytes(kernels, moved):
    assert [found.bytes for found in kernels_of(call("any", 1, *kernels, bytes_in=1000, bytes_out=300))] == moved


@pytest.mark.parametrize(("capability", "seconds"), [(75, 32), (86, 3)])
def test_three_tf32_products_are_one_ffma_on_turing(capability, seconds):
    rates = Rates(**{**CARD, "compute_capability": capability})
    assert seconds_of(kernel(HMMA_1688_F32_TF32=3000), rates) == pytest.approx(seconds)


def test_a_model_counts_each_call_as_often_as_it_came():
    ours = Counts(OURS)
    assert (ours.launches(), ours.bytes(), ours.operations("ffma")) == (14, 102_000, 320)
    assert (ours.seconds(Rates(**CARD)), Counts(STOCK).seconds(Rates(**CARD))) == pytest.approx((0.3, 2.1))


def test_in_auto_each_call_goes_to_the_faster_side():
    ours, stock, card = Counts(OURS), Counts(STOCK), Rates(**CARD)
    assert seconds_in_auto(ours, stock, card) == pytest.approx(0.3)
    assert seconds_in_auto(ours, stock, card, slowdown=2) == pytest.approx(0.5)
    assert seconds_in_auto(ours, stock, card, slowdown=20) == pytest.approx(2.1)
    assert seconds_in_auto(ours, Counts([SUM]), card, slowdown=20) == pytest.approx(4.1)


def ncu_output(*rows, metrics=("inst_executed", ncu.OPCODES)):
    text = io.StringIO()
    head = ["ID", "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg", "Kernel Name", *metrics]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([head, [""] * len(head), *rows])
    return ["==PROF== Connected to process 7 (python)", *text.getvalue().splitlines()]


ROW = ["0", '7 "<default domain>:counted:none" "<default domain>:call_number_1:none"', "f<1, 2>(int)", "12"]
CALLS = [call("view", 5), call("add", 3)]


def test_each_kernel_is_read_into_its_call():
    other = [*ROW[:2], "g()", "0x7f00: 1; " * 20_000, "1,000 (EXIT: 1,000)"]
    lines = ncu_output([*ROW, "12 (FFMA: 8; LDG.E: 4)"], other, [*ROW, "2 (FFMA: 2)"])
    kernels = [kernel("f<1, 2>(int)", 2, FFMA=10, LDG_E=4), kernel("g()", EXIT=1000)]
    assert ncu.read_calls(lines, CALLS) == [call("add", 3, *kernels)]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["==WARNING== No kernels were profiled."], "profiled no kernel"),
        (ncu_output([*ROW, "n/a"]), "'n/a' for a count"),
        (ncu_output([*ROW, "12 (FFMA: 8)"]), "do not add up"),
        (ncu_output(ROW, metrics=["inst_executed"]), "did not collect sass__"),
        (ncu_output(["0", "", "f()", "1", "1 (EXIT: 1)"]), "no call's range for f"),
        (ncu_output([*ROW[:2], "scan(cmpshim::VerificationParams<T1>)", "1", "1 (EXIT: 1)"]), "tuned while .*: add"),
    ],
)
def test_incomplete_counts_are_refused(lines, cause):
    with pytest.raises(ValueError, match=cause):
        ncu.read_calls(lines, CALLS)


def test_drift_and_outliers_cancel_in_the_speed_over_stock():
    assert timing.speed_over([[1, 2, 4], [1, 2, 4]], [[1.2, 2.4, 40], [1.3, 2.6, 5]]) == pytest.approx(0.8)


@pytest.fixture
def results(tmp_path):
    results = Results(tmp_path)
    results.save({"name": "A GPU", "packages": {"torch": "2.0"}, "gpu": CARD, "cards": {"50hx": CARD}}, "machine")
    results.save(STOCK, "counts", "sdxl-unet", "stock")
    results.save(OURS, "counts", "sdxl-unet", "ours")
    return results


def test_the_tables_follow_from_the_saved_results(results):
    traces = {"stock": {"seconds": 4.2, "launches": 12}, "ours": {"seconds": 0.6, "launches": 15}}
    results.save(traces, "kernels", "sdxl-unet")
    tuning = {"first_run": {"stock": 1, "auto": 3}, "tuned": 7, "tuning_seconds": 1.5, "tuned_when_warm": 0}
    results.save({"stock": [[0.97], [0.97]], "auto": [[0.99], [1.01]], **tuning}, "healthy", "sdxl-vae")
    assert {
        "A GPU, with torch 2.0.",
        "| sdxl-unet | 0 | 3.333% |",
        "| sdxl-unet | `add` | `plain` | 0.00032 | 3.333% |",
        "| sdxl-unet | ours | 14 | 15 | 300 | 600 | 2.00 |",
        "| sdxl-unet | 50HX | 2,100 | 300 | 7.0 | 4.2 | - |",
        "| sdxl-vae | 1 | 970 | 1,000 | 0.970 | 0.020 |",
        "| sdxl-vae | 1.00 | 3.00 | 1.50 | 7 | 0 |",
    } <= set(tables.all_tables(results).splitlines())


def test_the_stand_in_is_set_against_the_formula_with_plain_hfma2_and_a_90hx_has_counts_of_its_own(results):
    gpu = CARD | {"operations": RATES | {"hfma2": RATES["hfma2_mma"] / 2}}
    results.save({"name": "A GPU", "packages": {}, "gpu": gpu, "cards": {"50hx": CARD, "90hx": CARD}}, "machine")
    for side, counts in {"stock": {"FFMA": 1000}, "ours": {"HFMA2": 10000}, "90hx": {"HFMA2": 20000}}.items():
        results.save([call("mm", 1, kernel(**counts))], "counts", "sdxl-unet", side)
    results.save({"turing": {"seconds": 0.25, "launches": 1}}, "kernels", "sdxl-unet")
    assert {
        "| sdxl-unet | turing | 1 | 1 | 200 | 250 | 1.25 |",
        "| sdxl-unet | 50HX | 1,000 | 100 | 10.0 | - | 8.0 |",
        "| sdxl-unet | 90HX | 1,000 | 200 | 5.0 | - | 4.0 |",
    } <= set(tables.all_tables(results).splitlines())


@pytest.mark.parametrize("left", [kernel(HMMA_1688_F32=1), kernel(HMMA_1688_F32_TF32=1)])
def test_one_tensor_core_instruction_shows_in_what_is_left_to_throttle(results, left):
    results.save([*OURS, call("div.Tensor [x, y]", 1, left)], "counts", "sdxl-unet", "ours")
    assert "| sdxl-unet | 1,024 |" in tables.all_tables(results)


def test_the_command_prints_the_tables_of_a_folder_or_says_why_not(results):
    def command(folder):
        arguments = [sys.executable, "-m", "bench.models", folder]
        return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=False)

    assert "| sdxl-unet | 50HX | 2,100 | 300 | 7.0 | - | - |" in command(results.folder).stdout
    assert "holds no results" in command(results.folder / "none").stderr
    results.path("counts", "sdxl-unet", "ours").write_text("[{")
    assert "counts-sdxl-unet-ours.json is damaged" in command(results.folder).stderr


FAKE_NCU = """#!{python}
import json, pathlib, sys
log, (_, model, marks) = pathlib.Path(sys.argv[sys.argv.index("--log-file") + 1]), json.loads(sys.argv[-1])
pathlib.Path(marks).write_text(json.dumps({calls}))
log.write_text("==ERROR== No counters." if model == "sdxl-vae" else {output!r})
sys.exit(model == "sdxl-vae")
"""


def test_a_count_that_fails_is_named_and_the_others_are_saved(results):
    program = results.folder / "ncu"
    output = "\n".join(ncu_output([*ROW, "8 (FFMA: 8)"]))
    program.write_text(FAKE_NCU.format(python=sys.executable, calls=CALLS, output=output))
    program.chmod(0o755)
    options = ["--measure", "counts", "--jobs", "1", "--sides", "stock", "--models", "sdxl-vae", "flux-block"]
    command = ["env", f"PATH={results.folder}", sys.executable, "-m", "bench.models", results.folder, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "counts sdxl-vae stock: ncu ended with status 1. ==ERROR== No counters." in done.stderr
    assert results.load("counts", "flux-block", "stock") == [call("add", 3, kernel("f<1, 2>(int)", FFMA=8))]
    assert [path.name for path in results.folder.glob("*.log")] == ["ncu-sdxl-vae-stock.log"]


FAKE_WORKER = """
import json, os, sys
for line in sys.stdin:
    word = json.loads(line)[0]
    if word == os.environ["ENDS_AT"]:
        sys.exit(3)
    print(json.dumps({"error": "no memory"} if word == os.environ["FAILS_AT"] else {"result": word}), flush=True)
"""


def test_workers_stay_in_step_after_an_error_and_a_dead_one_is_named(monkeypatch):
    monkeypatch.setattr(processes, "WORKER", [sys.executable, "-c", FAKE_WORKER])
    with (
        processes.Process({"FAILS_AT": "build", "ENDS_AT": "drop"}) as frail,
        processes.Process({"FAILS_AT": "", "ENDS_AT": ""}) as sound,
    ):
        with pytest.raises(RuntimeError, match="no memory"):
            processes.ask_at_once([frail, sound], "build")
        assert processes.ask_at_once([frail, sound], "run") == ["run", "run"]
        for word in ("drop", "run"):
            with pytest.raises(RuntimeError, match="ended with status 3"):
                processes.ask_at_once([frail, sound], word)
        assert sound.ask("trace") == "trace"


DISTINCT_CALLS = """
import contextlib, torch
from bench.models.distinct_calls import DistinctCalls

firsts = []
x, linear = torch.ones(8, 8), torch.nn.Linear(8, 8)
others = x.T, x.half(), torch.ones(65)[1:].view(8, 8)
broadcast = x[:1].expand(8, 8)
with torch.inference_mode(), DistinctCalls(lambda number: contextlib.nullcontext(firsts.append(number))) as distinct:
    for y in (x, x, x, *others):
        y + y
    torch.add(x, x, alpha=2)
    linear(linear(x))
    torch.cat([x, broadcast])
calls = list(distinct.calls.values())
assert [call["repeats"] for call in calls] == [3, 1, 1, 1, 1, 2, 1], calls
assert (calls[-1]["bytes_in"], calls[-1]["bytes_out"]) == (4 * (64 + 8), 4 * 128)
assert firsts == [0, 1, 2, 3, 4, 5, 6]
"""


@pytest.mark.skipif(not RELEASES, reason="torch is not installed")
def test_calls_are_told_apart_by_type_layout_alignment_and_options():
    subprocess.run([[*RELEASES.values()][-1], "-c", DISTINCT_CALLS], cwd=ROOT, check=True)


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["diffusers", "transformers"])), reason="needs diffusers")
@pytest.mark.parametrize(
    ("name", "parameters", "output"),
    [
        ("sdxl-unet", 2_567_463_684, (2, 4, 128, 128)),
        ("sdxl-vae", 83_653_863, (1, 3, 1024, 1024)),
        ("flux-block", 339_831_296, (1, 4096, 3072)),
        ("qwen3-decode", 4_022_468_096, (1, 1, 151936)),
    ],
)
def test_each_model_has_its_published_size(name, parameters, output):
    from bench.models import workloads

    model, step = workloads.build(name, "meta")
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    assert step().shape == output
