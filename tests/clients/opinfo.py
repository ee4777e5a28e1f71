"""python opinfo.py stock|ours TYPE FILE: runs PyTorch's own OpInfo samples of the operations that cmpshim takes.

`stock` saves its results, and those of float64. `ours` compares, and prints what differs and who ran, as JSON.
"""

import json
import random
import re
import sys
import warnings

import numpy as np
import torch

torch.backends.cudnn.allow_tf32 = False  # the next import freezes it

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_map  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FUNCTIONAL = """linear bilinear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    scaled_dot_product_attention multi_head_attention_forward layer_norm rms_norm group_norm batch_norm
    softmin silu gelu mish elu selu celu softplus softsign softshrink tanhshrink interpolate upsample_nearest
    upsample_bilinear"""
OTHERS = "mm bmm mv addmm addmv baddbmm addbmm matmul einsum tensordot softmax sigmoid tanh linalg.eigh linalg.eigvalsh"
OTHERS += " linalg.svd linalg.svdvals linalg.pinv linalg.qr linalg.lstsq"
NAMES = {f"nn.functional.{name}" for name in FUNCTIONAL.split()} | set(OTHERS.split())
WITH_GRADIENTS = "conv|attention|svd|qr|lstsq"

#: The typical bounds of `balanced`.
BOUNDS = {torch.float16: 1.5e-3, torch.bfloat16: 3e-3, torch.float32: 1e-5}


def samples_of(info, dtype):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    samples = list(info.sample_inputs(DEVICE, dtype))
    if re.search(WITH_GRADIENTS, info.name):
        samples += info.sample_inputs(DEVICE, dtype, requires_grad=True)
    for sample in samples:
        yield sample
        yield sample.noncontiguous()


def gradients(result, operands):
    """For a gradient of the outputs that is the same in every type."""
    outputs = [x for x in tree_flatten(result)[0] if isinstance(x, torch.Tensor) and x.requires_grad]
    leaves = [x for x in tree_flatten(operands)[0] if isinstance(x, torch.Tensor) and x.requires_grad]
    slopes = [(torch.arange(x.numel()) * 7 % 11 / 4 - 1).to(x).view(x.shape) for x in outputs]
    return torch.autograd.grad(outputs, leaves, slopes, allow_unused=True) if outputs else ()


def outcome(info, sample, dtype=None):
    """The tensors that it gives and their inputs' gradients, or its error."""

    def converted(x):
        if not isinstance(x, torch.Tensor):
            return x
        return x.to(dtype) if dtype and x.is_floating_point() else x

    first, args, kwargs = tree_map(converted, (sample.input, sample.args, sample.kwargs))
    try:
        result = info.op(first, *args, **kwargs)
        if info.name == "linalg.svd":  # a singular vector's sign is free
            u, values, vh = result
            result = values, u[..., : values.shape[-1]] * values[..., None, :] @ vh[..., : values.shape[-1], :]
        slopes = gradients(result, (first, args, kwargs))
    except Exception as error:
        return f"{type(error).__name__}: {str(error).splitlines()[0]}"
    if info.name == "linalg.eigh":  # an eigenvector's sign is free
        values, vectors = result
        result = values, (vectors.cpu() * values.cpu()[..., None, :]) @ vectors.cpu().mH
    return [x.detach().cpu() for x in tree_flatten((result, slopes))[0] if isinstance(x, torch.Tensor)]


def difference(ours, stock, exact, bound):
    """Ours may err by twice what stock does, and by the bound, on values of about 1 or their own size."""
    if isinstance(ours, str) or isinstance(stock, str):
        return None if ours == stock else f"{ours!s:.100} for {stock!s:.100}"
    for mine, theirs, right in zip(ours, stock, stock if isinstance(exact, str) else exact, strict=True):
        if (mine.dtype, mine.shape) != (theirs.dtype, theirs.shape):
            return f"{mine.dtype} {mine.shape} for {theirs.dtype} {theirs.shape}"
        if not (torch.equal(mine.isnan(), theirs.isnan()) and torch.equal(mine.isinf(), theirs.isinf())):
            return "NaN or Inf in other places"
        finite = theirs.isfinite() & right.isfinite()
        reference = right[finite].double()
        own, usual = (float((x[finite].double() - reference).norm()) for x in (mine, theirs))
        if own > 2 * usual + bound * (float(reference.norm()) + len(reference) ** 0.5):
            return f"an error of {own:.2e}, where stock's is {usual:.2e} and the norm {reference.norm():.2e}"
    return None


def our_calls():
    return sum(counts["custom"] for counts in sys.modules["cmpshim"].report(problems=False)["ops"].values())


def main(side, dtype, file):
    warnings.simplefilter("ignore")
    infos = [info for info in op_db if info.name in NAMES and dtype in info.supported_dtypes(DEVICE)]
    if side == "stock":
        results = [
            [(outcome(info, sample, torch.float64), outcome(info, sample)) for sample in samples_of(info, dtype)]
            for info in infos
        ]
        return torch.save(results, file)
    found = {"samples": 0, "differences": [], "calls": {}}
    for info, results in zip(infos, torch.load(file), strict=True):
        before = our_calls()
        for sample, (exact, stock) in zip(samples_of(info, dtype), results, strict=True):
            found["samples"] += 1
            if text := difference(outcome(info, sample), stock, exact, BOUNDS[dtype]):
                found["differences"].append(f"{info.name} {info.variant_test_name}: {text}: {sample.summary():.300}")
        found["calls"][info.name] = found["calls"].get(info.name, 0) + our_calls() - before
    return print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], getattr(torch, sys.argv[2]), sys.argv[3])
