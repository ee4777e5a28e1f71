"""What the tests use inside the worker. pytest's own process only collects them, and has no need of torch."""

import contextlib
import os
import sys
from collections import Counter

torch = sys.modules.get("torch")
cmpshim = sys.modules.get("cmpshim")
F = torch and torch.nn.functional

ON_GPU = "EMULATED_CORE" not in os.environ
DEVICE = "cuda" if ON_GPU else "cpu"
TYPES = ["float16", "bfloat16", "float32"]

#: The typical bounds of fp32 arithmetic.
EXACT = {"float16": 5e-4, "bfloat16": 3e-3, "float32": 1e-5}


def normal(shape, dtype, deviation=1.0, mean=0.0):
    return (torch.randn(tuple(shape), device=DEVICE) * deviation + mean).to(getattr(torch, dtype))


def unaligned(x):
    """The same values, one element into their allocation."""
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


def counts(op):
    return cmpshim.report(problems=False)["ops"][op]


@contextlib.contextmanager
def on_our_kernels(op, name=""):
    """Every call of `op` inside must go to a kernel of ours, with `name` in its own."""
    before = counts(op)
    yield
    after = counts(op)
    ran = Counter(after["candidates"]) - Counter(before["candidates"])
    assert after["vendor"] == before["vendor"], Counter(after["vendor_reasons"]) - Counter(before["vendor_reasons"])
    assert ran
    assert all(name in candidate for candidate in ran), ran


@contextlib.contextmanager
def left_to_pytorch(op):
    before = counts(op)
    yield
    assert counts(op)["custom"] == before["custom"]


@contextlib.contextmanager
def stock():
    cmpshim.uninstall()
    try:
        yield
    finally:
        cmpshim.install()


def widened(value):
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def error_of(result, reference):
    """Against fp64. They must agree on what is not finite."""
    finite = reference.isfinite()
    assert result.shape == reference.shape
    assert torch.equal(result.isnan(), reference.isnan())
    assert torch.equal(result.isfinite(), finite)
    reference = reference[finite]
    return float((result[finite] - reference).norm() / reference.norm().clamp(min=1e-300))


def layout_of(x):
    return x.dtype, [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


def check(op, function, *args, name="", bound=None, same_layout=True):
    """Runs `function` on our kernel, and holds it to its type's bound and to PyTorch's layout."""
    with on_our_kernels(op, name):
        result = function(*args)
    with stock():
        reference = function(*map(widened, args))
        assert not same_layout or layout_of(result) == layout_of(function(*args))
    error = error_of(result, reference)
    assert error <= (bound or EXACT[str(result.dtype).removeprefix("torch.")])
    return error


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error), str(error)


def check_as_stock(function, *args, tolerance=0):
    """The same result, or the same error."""
    ours = outcome(function, *args)
    with stock():
        theirs = outcome(function, *args)
    if isinstance(theirs, tuple) and isinstance(theirs[0], type):
        assert ours == theirs
    else:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
