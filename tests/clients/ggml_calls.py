"""Usage: ggml_calls.py LIBRARY CORE EXPRESSION. Calls the stand-in for ggml, and prints the value as JSON."""

import ctypes as c
import json
import os
import sys

import numpy as np
from numpy.lib.stride_tricks import as_strided

F32, F16, Q8, MXFP4 = 0, 1, 8, 39
PRECISION_F32 = np.int32(10).view("f4")
BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])
random = np.random.default_rng(1)


class Tensor(c.Structure):
    _fields_ = (
        *[("type", c.c_int), ("buffer", c.c_void_p), ("sizes", c.c_int64 * 4), ("steps", c.c_int64 * 4)],
        *[("operation", c.c_int), ("options", c.c_float * 17), ("inputs", c.c_void_p * 12)],
        *[("data", c.c_void_p), ("rest", c.c_char * 80)],
    )


def tensor(array, *inputs, options=(), kind=None):
    array = array[(None,) * (4 - array.ndim)]
    sizes = [*array.shape[:3], array.shape[3] * (32 if array.dtype == BLOCK else 1)]
    steps = [step or array.nbytes for step in array.strides]
    kind = kind or {"f": F32, "e": F16}.get(array.dtype.char, Q8)
    addresses = tuple(None if t is None else c.addressof(t) for t in inputs)
    made = Tensor(kind, None, (*sizes[::-1],), (*steps[::-1],), 0, (*options,), addresses, array.ctypes.data)
    made.held = array, inputs
    return made


def quantised(*shape, scale=1e-3, is_real=True):
    blocks = np.empty((*shape[:-1], shape[-1] // 32), BLOCK)
    if is_real:
        blocks["scale"] = scale * random.uniform(0.5, 1, blocks.shape)
        blocks["values"] = random.integers(-127, 128, (*blocks.shape, 32))
    return blocks


def plain(array):
    if array.dtype != BLOCK:
        return array.astype(float)
    return (array["scale"][..., None].astype(float) * array["values"]).reshape(*array.shape[:-1], -1)


def at(address, dtype, count):
    return np.frombuffer((c.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


def write(address, values, stream):
    conversions.append(stream == backend.value)
    halves = values.astype("f2").tobytes()
    c.memmove(address, halves, len(halves))


@c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_int64, c.c_void_p)
def convert(source, to, elements, stream):
    """As ggml's does for some types, it writes whole groups of 256."""
    write(to, np.pad(plain(at(source, BLOCK, elements // 32)), (0, -elements % 256), constant_values=np.nan), stream)


@c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, *[c.c_int64] * 7, c.c_void_p)
def convert_strided(source, to, *arguments):
    width, *sizes = arguments[:4]
    steps = [BLOCK.itemsize * step for step in (*arguments[6:3:-1], 1)]
    write(to, plain(as_strided(at(source, BLOCK, 1), (*sizes[::-1], width // 32), steps)), arguments[7])


@c.CFUNCTYPE(c.c_void_p, c.c_int, c.c_bool)
def converter(kind, strided):
    return c.cast(convert_strided if strided else convert, c.c_void_p).value if kind >= Q8 else None


def variable(name, kind=c.c_int):
    return kind.in_dll(ggml, name)


def outcome(call, out, expected):
    """The error is that of the worst row, against the row's own size."""
    before = variable("stock_calls").value
    conversions.clear()
    variable("vector_head").value = 0
    call()
    assert all(conversions)
    assert core.emulated_launches_without_a_stream() == 0
    assert variable("sums").value == 0
    if variable("stock_calls").value > before:
        return "stock"
    if head := variable("vector_head").value:
        return f"vectors of {head}"
    wanted = expected()
    finite = np.isfinite(wanted).all(-1)
    assert (np.isfinite(out).all(-1) == finite).all()
    errors = np.linalg.norm(out[finite] - wanted[finite], axis=-1) / (np.linalg.norm(wanted[finite], axis=-1) + 1e-300)
    return {"error": errors.max(), "conversions": len(conversions)}


def product(m, n, k, *, batch=1, gap=0, sizes=(1,), matrices=1, kind=None, experts=False, fusion=None, is_real=True):
    weights = quantised(matrices, n, k, is_real=is_real)
    tokens = np.zeros((batch, m, k + gap), "f4")[..., :k]
    out = np.empty((batch, m, n), "f4")
    if is_real:
        tokens[:] = random.normal(size=tokens.shape) * np.resize(np.array(sizes, float), m)[:, None]
        out[:] = np.nan
    node = tensor(out, tensor(weights, kind=kind), tensor(tokens), tensor(out) if experts else None)
    return outcome(lambda: ggml.product(backend, c.byref(node), fusion), out, lambda: tokens @ plain(weights[0]).T)


def attention(queries, keys, kv_heads=2, group=2, dim=64, *, sequences=1, size=1, **more):
    """In llama.cpp's layouts: tokens outside heads, a cache that is longer than its view, and a padded mask."""
    is_real, masked = more.get("is_real", True), more.get("masked", True)

    def values(dtype, tokens, heads, width, scale):
        shape = sequences, tokens + 3, heads, width
        if dtype is BLOCK:
            whole = quantised(*shape, scale=scale / 64, is_real=is_real)
        else:
            whole = (scale * random.normal(size=shape)).astype(dtype) if is_real else np.empty(shape, dtype)
        return whole[:, :tokens].swapaxes(1, 2)

    value_dim, quantise = more.get("value_dim", dim), more.get("quantise", "")
    q = values("f4", queries, kv_heads * group, dim, size)
    k = values(BLOCK if "k" in quantise else "f2", keys, kv_heads, dim, size)
    v = values(BLOCK if "v" in quantise else "f2", keys, kv_heads, value_dim, 1)
    mask = np.zeros((more.get("masks", sequences), 1, queries + 5, keys), "f2")
    for sequence in range(len(mask) if is_real and masked else 0):
        mask[sequence, 0][~np.tri(queries + 5, keys, keys - queries - 7 * sequence, bool)] = -np.inf
    out = np.zeros((sequences, queries, kv_heads * group, value_dim), "f4")
    inputs = [*map(tensor, (q, k, v)), tensor(mask) if masked else None, *[tensor(q)] * more.get("extra_inputs", 0)]
    node = tensor(out, *inputs, options=(dim**-0.5, *more.get("options", (0, 0, PRECISION_F32))))

    def expected():
        shared_k, shared_v = (plain(t).astype("f2").astype(float).repeat(group, 1) for t in (k, v))
        scores = q.astype("f2").astype(float) @ shared_k.swapaxes(2, 3) * dim**-0.5 + mask[:, :, :queries]
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True) @ shared_v).swapaxes(1, 2)

    return outcome(lambda: ggml.attention(backend, c.byref(node)), out, expected)


def real_sum():
    one = np.ones(1, "f4")
    ggml.sum(backend, c.byref(tensor(one, tensor(one))))
    return variable("sums").value


def free(mebibytes=None):
    if mebibytes is not None:
        os.putenv("EMULATED_FREE", str(int(mebibytes * 2**20)))
    getenv = c.CFUNCTYPE(c.c_char_p, c.c_char_p)(("getenv", c.CDLL(None)))
    return int(getenv(b"EMULATED_FREE")) / 2**20


def on(device):
    core.cudaSetDevice(device)
    os.putenv("CURRENT", str(device))
    backend.value = ggml.ggml_backend_cuda_init(device)


def renew_pool():
    ggml.renew_pool(backend)


def load_a_kernel():
    c.CDLL("libcuda.so.1").cuModuleLoadData(c.byref(c.c_void_p()), b".version 8.0 .target sm_75 fma.rn.f32")


def go_on_in_a_child():
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    load_a_kernel()


def measuring(is_on):
    variable("reserving_graph", c.c_bool).value = is_on


ggml, core = c.CDLL(sys.argv[1]), c.CDLL(sys.argv[2])
ggml.ggml_backend_cuda_init.restype = c.c_void_p
variable("converter", c.c_void_p).value = c.cast(converter, c.c_void_p).value
backend, conversions = c.c_void_p(ggml.ggml_backend_cuda_init(0)), []
free(4096)
print(json.dumps(eval(sys.argv[3])))
