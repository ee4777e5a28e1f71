"""python every_opinfo.py stock|ours SHARD SHARDS FILE: PyTorch's OpInfo samples of every operation, forward and backward.

`stock` saves its results, and those of float64. `ours` compares, and prints what differs as JSON.
"""

import json
import random
import sys
import warnings

import numpy as np
import torch
from opinfo import BOUNDS, DEVICE, difference, op_db
from torch.utils._pytree import tree_flatten, tree_map

#: These return memory that nothing has written.
UNDEFINED = ("empty", "new_empty", "resize")


def tensors_in(tree):
    return [x for x in tree_flatten(tree)[0] if isinstance(x, torch.Tensor)]


def plain(x):
    x = (x.detach() if x.layout == torch.strided else x.detach().to_dense()).cpu().resolve_conj().resolve_neg()
    return (torch.view_as_real(x) if x.is_complex() else x).clone()


def outcome(info, sample, dtype=None):
    """Its results and the gradients of their sum, or its error."""

    def prepared(x):
        if not (isinstance(x, torch.Tensor) and x.is_floating_point()):
            return x
        return x.detach().to(dtype or x.dtype, copy=x.layout != torch.strided or x.is_contiguous()).requires_grad_(x.requires_grad)

    try:
        torch.manual_seed(0)
        first, args, kwargs = inputs = tree_map(prepared, (sample.input, sample.args, sample.kwargs))
        results = tensors_in(sample.output_process_fn_grad(info.op(first, *args, **kwargs)))
        leaves, roots = ([x for x in group if x.requires_grad] for group in (tensors_in(inputs), results))
        if roots:
            results += tensors_in(torch.autograd.grad([x.sum().real for x in roots], leaves, allow_unused=True))
        return [plain(x) for x in results]
    except Exception as error:
        return type(error).__name__


def operations_of(shard, shards):
    infos = [info for info in op_db if not info.name.startswith(UNDEFINED)]
    for info in infos[shard::shards]:
        for dtype in {torch.float32, torch.float16} & set(info.supported_dtypes(DEVICE)):
            yield info, dtype


def drawn(info, dtype):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes(DEVICE)
    return list(info.sample_inputs(DEVICE, dtype, requires_grad=has_gradient))


def main(side, shard, shards, file):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    saved = {} if side == "stock" else torch.load(file, weights_only=False)
    found = {"samples": 0, "errors": 0, "differences": []}
    for info, dtype in operations_of(shard, shards):
        name = f"{info.name} {info.variant_test_name} {dtype}"
        if side == "stock":
            saved[name] = [(outcome(info, sample, torch.float64), outcome(info, sample)) for sample in drawn(info, dtype)]
            continue
        for sample, (exact, stock) in zip(drawn(info, dtype), saved[name], strict=True):
            found["samples"] += 1
            found["errors"] += isinstance(stock, str)
            is_like = not isinstance(stock, str) and [x.shape for x in stock] == [getattr(x, "shape", 0) for x in exact]
            if text := difference(outcome(info, sample), stock, exact if is_like else stock, BOUNDS[dtype]):
                found["differences"].append(f"{name}: {text}: {sample.summary():.200}")
    return torch.save(saved, file) if side == "stock" else print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
