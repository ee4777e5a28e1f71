"""Every operation, under each of the conditions that can trip a tuner."""

import collections
import dataclasses
import math
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .checks import F, check_as_stock, cmpshim, counts, error_of, normal, on_our_kernels, stock, torch
from .operations import OPERATIONS, run_on_ours, total, warm_up
from .stall import Stall

TUNING = {"mode": "custom", "assume_card": "50hx"}
ASYNCHRONOUS = {name: operation for name, operation in OPERATIONS.items() if not operation.waits}

#: The tests that share this process each keep to a size bucket of their own.
shares_a_process = pytest.mark.process(**TUNING)
has_a_process = pytest.mark.process(**TUNING, fresh=True)
on_the_gpu = pytest.mark.only_on("gpu")


def reserve_memory():
    """A capture empties PyTorch's cache and then forbids cudaMalloc. A block stays while a part of it is in use."""
    torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (1, 2 << 20)]


def table_lines():
    return sum(len(path.read_text().splitlines()) for path in Path(os.environ["CMPSHIM_CACHE_DIR"]).glob("*.jsonl"))


@shares_a_process
def test_the_call_that_tunes_is_right_and_leaves_its_inputs():
    for name, operation in OPERATIONS.items():
        inputs = operation.inputs(20)
        originals = [x.clone() for x in inputs]
        result, tuned = run_on_ours(operation, inputs)
        assert tuned, name
        assert all(map(torch.equal, inputs, originals)), name
        operation.assert_right(result, inputs)


@shares_a_process
def test_one_inf_on_the_call_that_tunes_spreads_no_further_and_gives_no_verdict():
    for name, operation in OPERATIONS.items():
        inputs = operation.inputs(12)
        inputs[0].view(-1)[0] = math.inf
        lines = table_lines()
        if operation.waits:
            check_as_stock(operation.function, *inputs, tolerance=1e-5)
        else:
            result, expected = run_on_ours(operation, inputs)[0].cpu(), operation.expected(inputs)
            assert torch.equal(result.isfinite(), expected.isfinite()), name
        assert table_lines() == lines, name


@shares_a_process
def test_a_verdict_from_ordinary_data_holds_for_data_beyond_the_range_of_fp16_products():
    for name, operation in OPERATIONS.items():
        assert run_on_ours(operation, operation.inputs(30))[1], name
        for scale in (2.0**-9, 2.0**12):
            inputs = operation.inputs(30)
            inputs[0] *= scale
            if operation.op in ("gemm", "conv"):
                inputs[1] *= 2.0**-9 if scale > 1 else 2.0**9
            result, tuned = run_on_ours(operation, inputs)
            assert not tuned, name
            operation.assert_right(result, inputs)


@shares_a_process
def test_empty_and_invalid_calls_are_as_without_us():
    for operation in OPERATIONS.values():
        check_as_stock(operation.function, *(x[:0] for x in operation.inputs(4)))
        check_as_stock(operation.function, *(x.to(torch.int32) for x in operation.inputs(4)))
        if operation.op != "conv":
            check_as_stock(operation.function, *operation.inputs(0))


@on_the_gpu
@shares_a_process
def test_a_new_shape_inside_a_capture():
    stream = torch.cuda.Stream()
    for name, operation in ASYNCHRONOUS.items():
        with torch.cuda.stream(stream):
            warm_up(operation, 2)
        inputs, graph = operation.inputs(40), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            result, tuned = run_on_ours(operation, inputs)
        assert not tuned, name
        for x in inputs:
            x.normal_()
        graph.replay()
        operation.assert_right(result, inputs)


@on_the_gpu
@shares_a_process
def test_a_new_shape_while_another_thread_captures():
    stream = torch.cuda.Stream()
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=[stream]) as other:
        _anchors = other.submit(reserve_memory).result()
        for name, operation in ASYNCHRONOUS.items():
            other.submit(warm_up, operation, 60).result()
            inputs, counter, graph = operation.inputs(60), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                counter += 1
                result, tuned = other.submit(run_on_ours, operation, inputs).result()
            graph.replay()
            stream.synchronize()
            assert (tuned, counter.item()) == (True, 1), name
            operation.assert_right(result, inputs)


@on_the_gpu
@has_a_process
@pytest.mark.parametrize("form", ["kernel", "wait"])
def test_a_stream_that_waits_for_this_thread_holds_up_no_call(form):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for operation in ASYNCHRONOUS.values():
            warm_up(operation, 100)
        inputs, results = {name: operation.inputs(100) for name, operation in ASYNCHRONOUS.items()}, {}
        with Stall(stream, form) as stall:
            for name, operation in ASYNCHRONOUS.items():
                results[name], tuned = run_on_ours(operation, inputs[name])
                assert (tuned, stall.holds) == (False, True), name
        for name, operation in ASYNCHRONOUS.items():
            operation.assert_right(results[name], inputs[name])
            assert any(run_on_ours(operation, inputs[name])[1] for _ in range(2)), name


@on_the_gpu
@has_a_process
def test_tuning_needs_no_end_of_a_collective_on_another_stream():
    for operation in ASYNCHRONOUS.values():
        warm_up(operation, 100)
    inputs, results = {name: operation.inputs(100) for name, operation in ASYNCHRONOUS.items()}, {}
    with Stall(torch.cuda.Stream(), "kernel") as stall:
        for name, operation in ASYNCHRONOUS.items():
            results[name], tuned = run_on_ours(operation, inputs[name])
            assert (tuned, stall.holds) == (True, True), name
    for name, operation in ASYNCHRONOUS.items():
        operation.assert_right(results[name], inputs[name])


@on_the_gpu
@has_a_process
def test_eight_threads_each_keep_the_order_of_their_stream():
    together = threading.Barrier(8, timeout=60)

    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            for operation in OPERATIONS.values():
                values = operation.inputs(100 + 50 * (thread % 3))
                together.wait()
                for _ in range(2):
                    # A kernel that ran on another stream would find NaN.
                    inputs = [torch.full_like(x, math.nan) for x in values]
                    torch.cuda._sleep(1_000_000)
                    result = operation.function(*map(torch.Tensor.copy_, inputs, values))
                    operation.assert_right(result, values)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (total("custom"), total("vendor")) == (8 * 2 * len(OPERATIONS), 0)
    assert len(OPERATIONS) <= total("tuned") == table_lines()


@on_the_gpu
@has_a_process
@pytest.mark.parametrize("op", ["gemm conv", "attention norm softmax pointwise eigh svd qr"])
def test_over_4000_growing_lengths_tuning_stops(op):
    for name, operation in OPERATIONS.items():
        if operation.op not in op:
            continue
        # cuDNN plans each new shape for milliseconds, and the factorisations wait for the GPU.
        step = 10 if operation.op in ("conv", "eigh", "svd", "qr") else 1
        longest, before = operation.inputs(4000), counts(operation.op)
        for length in range(step + 1, 4001, step):
            shapes = operation.shapes(length)
            inputs = [x.view(-1)[: math.prod(shape)].view(shape) for x, shape in zip(longest, shapes, strict=True)]
            result = operation.function(*inputs)
            if length == 3501:
                late = counts(operation.op)
        after = counts(operation.op)
        print(name, "tuned", after["tuned"] - before["tuned"])
        assert after["vendor"] == before["vendor"], name
        assert 0 < after["tuned"] - before["tuned"] <= 2 * 24, name
        assert after["tuned"] == late["tuned"], name
        operation.assert_right(result, inputs)
    assert table_lines() == total("tuned") == len(cmpshim.report()["problems"])


@on_the_gpu
@has_a_process
@pytest.mark.alone
def test_with_32_mb_free_every_operation_succeeds():
    large = 16000
    wide = dataclasses.replace(
        OPERATIONS["conv"], shapes=lambda _: [(1, 512, 34, 34), (512, 512, 3, 3)], dtype="float32"
    )
    operations = OPERATIONS | {"winograd": wide}
    for operation in operations.values():
        warm_up(operation, large)
    inputs = {name: operation.inputs(large) for name, operation in operations.items()}
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    # A cached segment stays while a part of it is in use, and the rest of it would serve as scratch.
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    sizes = [block["size"] for block in blocks if block["state"] == "inactive" and block["size"] > 20 << 20]
    sizes.append(torch.cuda.mem_get_info()[0] - (32 << 20))
    filler = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
    for name, operation in operations.items():
        operation.assert_right(run_on_ours(operation, inputs[name])[0], inputs[name])
    del filler
    torch.cuda.empty_cache()
    # A verdict that was made without memory must know every contender that one with memory does.
    short = {problem["key"]: set(problem["us"]) for problem in cmpshim.report()["problems"] if problem["us"]}
    print(short)
    for name, operation in operations.items():
        for _ in range(2):
            run_on_ours(operation, inputs[name])
    assert all(problem["us"] for problem in cmpshim.report()["problems"])
    tried = [problem["us"] for problem in cmpshim.report()["problems"] if "cin=512" in problem["key"]]
    assert any("winograd" in name for times in tried for name in times)
    assert not any("cin=512" in key for key in short), "Winograd had no scratch"


@on_the_gpu
@pytest.mark.process(assume_card="50hx", fresh=True)
def test_long_calls_of_every_form_are_tuned_on_a_slice_without_the_vendor():
    def half(*shape):
        return normal(shape, "float16", 0.25)

    attend, mask = F.scaled_dot_product_attention, normal((12001, 9001), "float32") > -1
    calls = [
        ("gemm", lambda c, a, b: c.clone().addmm_(a, b), half(20001, 3001), half(20001, 4000), half(4000, 3001)),
        ("gemm", torch.bmm, half(7, 3000, 4096), half(7, 4096, 3000)),
        ("conv", lambda x, w: F.conv2d(x, w, None, 2, 1), half(3, 512, 403, 401), half(512, 512, 3, 3)),
        ("conv", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), half(1, 512, 301, 203), half(512, 512, 4, 4)),
        ("conv", lambda x, w: F.conv1d(x, w, None, 2, 1), half(1, 1024, 200001), half(1024, 1024, 3)),
        ("conv", lambda x, w: F.conv3d(x, w, None, 2, 1), half(1, 512, 41, 101, 101), half(512, 512, 3, 3, 3)),
        ("attention", lambda *qkv: attend(*qkv, is_causal=True), *half(3, 1, 7, 12001, 128)),
        ("attention", lambda *qkv: attend(*qkv, mask), half(1, 5, 12001, 128), *half(2, 1, 5, 9001, 128)),
    ]
    for op, function, *inputs in calls:
        with on_our_kernels(op):
            result = function(*inputs)
        problem = cmpshim.report()["problems"][-1]
        assert problem["us"], problem
        assert "vendor" not in problem["trial_runs"], problem
        with stock():
            assert error_of(result, function(*(x.double() for x in inputs))) < 3e-3, problem


def check_that_a_full_card_tunes_with_the_cache():
    x, weight = normal((1, 256, 256, 256), "float32"), normal((256, 256, 3, 3), "float32", 0.02)
    F.conv2d(x[..., :8, :8], weight)
    cached = torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    filler = torch.empty(torch.cuda.mem_get_info()[0] - (100 << 20), dtype=torch.uint8, device="cuda")
    del cached
    torch.cuda.synchronize()
    assert torch.cuda.mem_get_info()[0] < 200 << 20
    held, tuned = torch.cuda.memory_allocated(), counts("conv")["tuned"]
    with on_our_kernels("conv", "winograd"):
        result = F.conv2d(x, weight, padding=1)[..., :15, :15].clone()
    assert counts("conv")["tuned"] == tuned + 1
    assert torch.cuda.memory_allocated() - held < 1 << 20
    del filler
    assert error_of(result, F.conv2d(x[..., :16, :16].double(), weight.double(), padding=1)[..., :15, :15]) < 2e-5


@on_the_gpu
@has_a_process
@pytest.mark.alone
def test_on_a_full_card_scratch_comes_from_pytorchs_cache():
    check_that_a_full_card_tunes_with_the_cache()


@on_the_gpu
@pytest.mark.process(**TUNING, fresh=True, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
@pytest.mark.alone
def test_on_a_full_card_scratch_comes_from_the_pool_that_comfyui_gives_pytorch():
    check_that_a_full_card_tunes_with_the_cache()


@on_the_gpu
@pytest.mark.process(**TUNING, env={"LD_LIBRARY_PATH": ""})
def test_each_of_the_vendors_libraries_is_mapped_once():
    for operation in OPERATIONS.values():
        run_on_ours(operation, operation.inputs(6))
    torch.nn.functional.conv2d(normal((1, 1, 200, 200), "float32"), normal((1, 1, 21, 21), "float32"))
    torch.fft.rfft(normal((64,), "float32"))
    copies = collections.defaultdict(set)
    for path, name in re.findall(r"(/\S+/(libcu\w+)\.so\S*)", Path("/proc/self/maps").read_text()):
        copies[name].add(path)
    assert {"libcublas", "libcublasLt", "libcudnn", "libcufft", "libcusolver"} <= set(copies)
    assert all(len(paths) == 1 for paths in copies.values()), dict(copies)


@on_the_gpu
@pytest.mark.process(mode="custom", assume_card="50hx", precision="fast", tune_budget=0, fresh=True)
def test_products_inside_cusolver_stay_exact():
    torch.backends.cuda.preferred_linalg_library("cusolver")
    a = normal((1500, 1500), "float32")
    q, r = torch.linalg.qr(a)
    p, lower, upper = torch.linalg.lu(a)
    inside = [problem["key"] for problem in cmpshim.report()["problems"] if problem["key"].startswith("gemm ")]
    assert counts("gemm")["custom"] > 0
    assert all("precision=exact" in key for key in inside), inside
    for product in (q.double() @ r.double(), p.double() @ lower.double() @ upper.double()):
        assert (product - a).norm() / a.norm() < 1e-4
    a @ a
    assert "precision=fast" in cmpshim.report()["problems"][-1]["key"]
