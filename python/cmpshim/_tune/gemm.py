"""Makes a matrix product through cuBLAS, with every trait that its table key names."""

import contextlib
import ctypes
import dataclasses
import functools
import struct

from .._problem import Problem
from .driver import SIZES, Driver, call, made_by, normal_values
from .libraries import load_cublas

# From cuBLAS's headers
TYPES = {"f32": 0, "f16": 2, "bf16": 14}
COMPUTE = {"f16": 64, "f16_pedantic": 65, "f32": 68, "f32_pedantic": 69, "tf32": 77}
EPILOGUES = {"none": 0, "relu": 2, "max0": 2, "gelu": 32}
BIAS, DEFAULT_ALGORITHM = 4, -1
TRANSPOSE_A, TRANSPOSE_B, EPILOGUE, BIAS_POINTER = 3, 4, 7, 8
BATCH_COUNT, BATCH_STRIDE = 5, 6
NO_REDUCED_PRECISION, REDUCTION_SCHEMES, IN_COMPUTE_TYPE = 16, 3, 2

WORKSPACE = 4 << 20


@dataclasses.dataclass
class Matrices:
    """A batch of column-major matrices."""

    address: int
    dtype: str
    rows: int
    cols: int
    leading: int

    @property
    def stride(self) -> int:
        return self.leading * self.cols


class Cublas:
    def __init__(self, path: str) -> None:
        self.call = functools.partial(call, load_cublas(path))
        self.driver = Driver()
        self.handle = made_by(self.call, "cublasCreate_v2")
        self.exact = False  #: of the problem that is being run

    def run(self, problem: Problem) -> None:
        m, n, k, batch = (problem[name] for name in ("m", "n", "k", "batch"))
        layout, aligned, math = problem["layout"], problem["aligned"], problem["math"]
        self.exact = problem.get("precision") == "exact"
        self.call("cublasSetMathMode", self.handle, NO_REDUCED_PRECISION if self.exact else 0)
        with contextlib.ExitStack() as held:

            def matrices(dtype: str, rows: int, cols: int) -> Matrices:
                step = 16 // SIZES[dtype] if aligned else 1
                leading = max(-(-rows // step) * step, 2)
                address = self.driver.allocate(held, (leading * cols * batch + 1) * SIZES[dtype], normal_values(dtype))
                return Matrices(address + (SIZES[dtype] if aligned == 0 else 0), dtype, rows, cols, leading)

            # cuBLAS's A is our B, and its B our A.
            a = matrices(problem.dtype, *((k, n) if layout[1] == "k" else (n, k)))
            b = matrices(problem.dtype, *((k, m) if layout[0] == "k" else (m, k)))
            d = matrices(problem["out"], n, m)
            turns = int(layout[1] == "k"), int(layout[0] != "k")
            alpha, beta = (struct.pack("e" if "f16" in math else "f", x) for x in (1, problem["beta"]))
            epilogue = EPILOGUES[problem["activation"]] | BIAS * problem["bias"]
            if epilogue:
                bias = matrices(d.dtype, n, 1)
                self.with_epilogue(held, math, turns, epilogue, bias, batch, alpha, beta, a, b, d)
                return

            def operand(x: Matrices) -> tuple[int, ...]:
                if not problem["arrays"]:
                    return x.address, TYPES[x.dtype], x.leading, x.stride
                pointers = struct.pack(f"{batch}q", *(x.address + i * x.stride * SIZES[x.dtype] for i in range(batch)))
                return self.driver.allocate(held, len(pointers), pointers), TYPES[x.dtype], x.leading

            name = "cublasGemmBatchedEx" if problem["arrays"] else "cublasGemmStridedBatchedEx"
            product = n, m, k, alpha, *operand(a), *operand(b), beta, *operand(d)
            self.call(name, self.handle, *turns, *product, batch, COMPUTE[math], DEFAULT_ALGORITHM)

    def with_epilogue(
        self,
        held: contextlib.ExitStack,
        math: str,
        turns: tuple[int, int],
        epilogue: int,
        bias: Matrices,
        batch: int,
        alpha: bytes,
        beta: bytes,
        *operands: Matrices,
    ) -> None:
        def describe(kind: str, arguments: tuple[int, ...], attributes: dict[int, bytes]) -> int:
            descriptor = made_by(self.call, f"cublasLt{kind}Create", *arguments)
            held.callback(self.call, f"cublasLt{kind}Destroy", descriptor)
            for attribute, value in attributes.items():
                self.call(f"cublasLt{kind}SetAttribute", descriptor, attribute, value, len(value))
            return descriptor

        int32, int64 = struct.Struct("i").pack, struct.Struct("q").pack
        options = {TRANSPOSE_A: int32(turns[0]), TRANSPOSE_B: int32(turns[1]), EPILOGUE: int32(epilogue)}
        options |= {BIAS_POINTER: int64(bias.address)} if epilogue & BIAS else {}
        product = describe("MatmulDesc", (COMPUTE[math], TYPES["f16" if "f16" in math else "f32"]), options)
        a, b, d = (
            (
                x.address,
                describe(
                    "MatrixLayout",
                    (TYPES[x.dtype], x.rows, x.cols, x.leading),
                    {BATCH_COUNT: int32(batch), BATCH_STRIDE: int64(x.stride)},
                ),
            )
            for x in operands
        )
        preference = describe("MatmulPreference", (), {REDUCTION_SCHEMES: int32(IN_COMPUTE_TYPE)} if self.exact else {})
        layouts, results = (a[1], b[1], d[1], d[1]), [ctypes.create_string_buffer(size) for size in (128, 4)]
        self.call("cublasLtMatmulAlgoGetHeuristic", self.handle, product, *layouts, preference, 1, *results)
        workspace = self.driver.allocate(held, WORKSPACE)
        self.call("cublasLtMatmul", self.handle, product, alpha, *a, *b, beta, *d, *d, 0, workspace, WORKSPACE, 0)
