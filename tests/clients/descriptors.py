"""descriptors.py matmul|convolution LIBRARY: makes the call three times, as PyTorch would but on memory of the CPU.

It prints the statuses, and whether the output is right. The numbers are those of NVIDIA's headers.
"""

import json
import sys
from ctypes import CDLL, addressof, byref, c_float, c_int, c_int64, c_void_p

library = CDLL(sys.argv[2])


def array(kind, values):
    return (kind * len(values))(*values)


def integers(count):
    return array(c_float, [i * 7 % 5 - 2 for i in range(count)])


def matmul():
    """D = relu(A B + bias), by columns."""
    m, n, k = 8, 4, 16
    a, b, bias, d = integers(m * k), integers(k * n), integers(m), array(c_float, [0] * m * n)
    description, layouts = c_void_p(), [c_void_p() for _ in range(3)]
    assert library.cublasLtMatmulDescCreate(byref(description), 68, 0) == 0
    assert library.cublasLtMatmulDescSetAttribute(description, 7, byref(c_int(6)), 4) == 0
    assert library.cublasLtMatmulDescSetAttribute(description, 8, byref(c_void_p(addressof(bias))), 8) == 0
    for layout, (rows, cols) in zip(layouts, [(m, k), (k, n), (m, n)], strict=True):
        assert library.cublasLtMatrixLayoutCreate(byref(layout), 0, *map(c_int64, (rows, cols, rows))) == 0
    inputs = byref(c_float(1)), a, layouts[0], b, layouts[1], byref(c_float(0))
    arguments = a, description, *inputs, d, layouts[2], d, layouts[2], None, None, None, None
    right = [max(0, bias[i] + sum(a[p * m + i] * b[j * k + p] for p in range(k))) for j in range(n) for i in range(m)]
    description.bias = bias  # which keeps it alive
    return lambda: library.cublasLtMatmul(*arguments), d, right


def descriptor(kind, attributes):
    types = {"type": (1, c_int), "mode": (7, c_int), int: (3, c_int64), float: (4, c_float), "data": (6, c_void_p)}
    types |= {c_void_p: (15, c_void_p)}
    made = c_void_p()
    assert library.cudnnBackendCreateDescriptor(kind, byref(made)) == 0
    for name, given in attributes.items():
        tag, values = (given[0], given[1:]) if isinstance(given[0], str) else (type(given[0]), given)
        number, element = types[tag]
        assert library.cudnnBackendSetAttribute(made, name, number, c_int64(len(values)), array(element, values)) == 0
    assert library.cudnnBackendFinalize(made) == 0
    return made


def convolution(of_filter=False):
    """Two channels to one, with a filter of 1x3. The filter's gradient is added to it."""
    x, w, y = integers(2 * 8), integers(2 * 3), integers(6) if of_filter else array(c_float, [0] * 6)

    def tensor(number, channels, width):
        layout = {902: [1, channels, 1, width], 903: [channels * width, width, width, 1]}
        return [descriptor(17, {900: [4], 901: ["type", 0], 906: [number], **layout})]

    geometry = {102: [1, 1], 103: [1, 1], 104: [0, 0], 105: [0, 0], 106: [2]}
    terms = [[1.0], [float(of_filter)], [descriptor(1, {100: ["type", 0], 101: ["mode", 1], **geometry})]]
    terms += [tensor(2, 2, 3), tensor(1, 2, 8), tensor(3, 1, 6)]
    plan = descriptor(11 if of_filter else 10, dict(enumerate(terms, 712 if of_filter else 700)))
    for kind, name in [(15, 801), (2, 1300), (3, 300), (5, 401)]:  # the graph, an engine, its config and the plan
        plan = descriptor(kind, {name: [plan]})

    def run():
        pack = descriptor(16, {1000: [1, 2, 3], 1001: ["data", *map(addressof, (x, w, y))]})
        status = library.cudnnBackendExecute(x, plan, pack)
        library.cudnnBackendDestroyDescriptor(pack)
        return status

    if of_filter:
        return run, w, [w[at] + 3 * sum(x[at // 3 * 8 + at % 3 + i] * y[i] for i in range(6)) for at in range(6)]
    return run, y, [sum(x[8 * c + i + t] * w[3 * c + t] for c in range(2) for t in range(3)) for i in range(6)]


call, output, expected = {"matmul": matmul, "convolution": convolution, "wgrad": lambda: convolution(True)}[
    sys.argv[1]
]()
assert any(expected)
print(json.dumps({"statuses": [call() for _ in range(3)], "is_right": list(output) == expected}))
