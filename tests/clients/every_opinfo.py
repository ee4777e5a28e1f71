"""python every_opinfo.py stock|ours SHARD SHARDS FILE: all of PyTorch's OpInfo samples, forward and backward.

`stock` saves its inputs, its results, and those of float64. `ours` compares, and prints what differs as JSON.
"""

import json
import random
import sys
import warnings

import numpy as np
import torch
from opinfo import BOUNDS, DEVICE, difference, op_db
from torch.utils._pytree import tree_flatten, tree_map_only

#: These return memory that nothing has written.
UNDEFINED = ("empty", "new_empty", "resize")
#: These do so in part: for the padding of sums, and the seed where there is no dropout. PyTorch is made to fill it.
PARTLY_UNDEFINED = "_attention_forward"


def tensors_in(tree):
    return [x for x in tree_flatten(tree)[0] if isinstance(x, torch.Tensor)]


def plain(x):
    x = (x.detach() if x.layout == torch.strided else x.detach().to_dense()).resolve_conj().resolve_neg()
    return (torch.view_as_real(x) if x.is_complex() else x).clone()


def on_cpu(tree):
    """For many samples at once, since each wait gives the GPU to another process."""
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, tree)


def inputs_of(sample):
    return sample.input, sample.args, sample.kwargs


def memory_of(samples):
    """Rewritten kernels would draw slightly different inputs."""
    inputs = tensors_in([inputs_of(sample) for sample in samples])
    dense = [x.detach() for x in inputs if x.layout == torch.strided and (x.is_floating_point() or x.is_complex())]
    return [x.new_empty(0).set_(x.untyped_storage()) for x in dense]


def outcome(info, sample, dtype=None):
    """Its results and the gradients of their sum, or its error."""

    def prepared(x):
        if not x.is_floating_point():
            return x
        can_copy = x.layout != torch.strided or x.is_contiguous()
        return x.detach().to(dtype or x.dtype, copy=can_copy).requires_grad_(x.requires_grad)

    try:
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(info.name.endswith(PARTLY_UNDEFINED), warn_only=True)
        first, args, kwargs = inputs = tree_map_only(torch.Tensor, prepared, inputs_of(sample))
        results = tensors_in(sample.output_process_fn_grad(info.op(first, *args, **kwargs)))
        leaves, roots = ([x for x in group if x.requires_grad] for group in (tensors_in(inputs), results))
        if roots and leaves:
            results += tensors_in(torch.autograd.grad([x.sum().real for x in roots], leaves, allow_unused=True))
        return [plain(x) for x in results]
    except Exception as error:
        return type(error).__name__


def samples_by_name(shard, shards):
    for info in [info for info in op_db if not info.name.startswith(UNDEFINED)][shard::shards]:
        for dtype in [dtype for dtype in (torch.float32, torch.float16) if dtype in info.supported_dtypes(DEVICE)]:
            for seed in (random.seed, np.random.seed, torch.manual_seed):
                seed(0)
            has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes(DEVICE)
            samples = list(info.sample_inputs(DEVICE, dtype, requires_grad=has_gradient))
            yield f"{info.name} {info.variant_test_name} {dtype}", info, dtype, samples


def save(operations, file):
    saved = {}
    for name, info, _, samples in operations:
        memory = [x.clone() for x in memory_of(samples)]
        saved[name] = on_cpu((memory, [(outcome(info, one, torch.float64), outcome(info, one)) for one in samples]))
    torch.save(saved, file)


def compare(operations, file):
    saved, found = torch.load(file), {"samples": 0, "errors": 0, "differences": []}
    for name, info, dtype, samples in operations:
        memory, results = saved[name]
        for mine, theirs in zip(memory_of(samples), memory, strict=True):
            mine.copy_(theirs)
        outcomes = on_cpu([outcome(info, sample) for sample in samples])
        for sample, ours, (exact, stock) in zip(samples, outcomes, results, strict=True):
            found["samples"] += 1
            found["errors"] += isinstance(stock, str)
            is_like = not isinstance(stock, str) and [x.shape for x in stock] == [getattr(x, "shape", 0) for x in exact]
            if text := difference(ours, stock, exact if is_like else stock, BOUNDS[dtype]):
                found["differences"].append(f"{name}: {text}: {sample.summary():.200}")
    print(json.dumps(found))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    {"stock": save, "ours": compare}[sys.argv[1]](samples_by_name(*map(int, sys.argv[2:4])), sys.argv[4])
