"""cuDNN's convolutions, through the older interface and through graphs."""

import contextlib
import ctypes
from ctypes import c_double, c_float, c_int, c_int64, c_void_p
from typing import ClassVar

from .cublas import each, has_no_product
from .harness import SIZES, Library, Refused, Variation, array, must, pack

TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 9}
FUSED = {"form": "fused", "alpha": 1}


def valid_convolution(rng):
    axes = rng.choice([2, 2, 3])
    dtype = rng.choice(["f16", "bf16", "f32", "f32"])
    return {
        "output": dtype,
        "compute": "f32",
        "batch": rng.choice([1, 2]),
        "groups": rng.choice([1, 1, 1, 2]),
        "in_channels": rng.choice([1, 3, 8]),
        "out_channels": rng.choice([1, 5, 8]),
        "size": [rng.choice([5, 6] if axes == 3 else [5, 8, 11]) for _ in range(axes)],
        "filter": [rng.choice([1, 2, 3]) for _ in range(axes)],
        "pad": [rng.choice([0, 1]) for _ in range(axes)],
        "stride": [rng.choice([1, 1, 2]) for _ in range(axes)],
        "dilation": [rng.choice([1, 1, 1, 2]) for _ in range(axes)],
        "mode": rng.choice([1, 1, 0]),
        "channels_last": rng.choice([0, 1]),
        "form": rng.choice(["forward", "forward", "backward", "wgrad", "fused"]),
        "alpha": rng.choice([1, 1, -2]),
        "beta": rng.choice([0, 0, 1, 2]),
        "z": rng.choice(["y", "apart"]),
        "nan_mode": rng.choice([0, 1]),
    }


def shapes(case):
    """The sizes of each tensor, named as in the forward pass."""
    batch, groups, pad_after = case["batch"], case["groups"], case.get("more_at_end", 0)
    axes = zip(*(case[name] for name in ("size", "filter", "pad", "stride", "dilation")), strict=True)
    out = [(size + 2 * pad + pad_after - (taps - 1) * gap - 1) // step + 1 for size, taps, pad, step, gap in axes]
    channels = groups * case["out_channels"]
    sizes = {
        "x": [batch, groups * case["in_channels"], *case["size"]],
        "w": [channels, case["in_channels"], *case["filter"]],
        "y": [batch, channels, *out],
        "z": [batch, channels, *out],
        "bias": [1, channels, *[1] * len(out)],
    }
    if "wrong" in case:
        role, axis = case["wrong"]
        sizes[role][axis] += 1
    return sizes


def strides(case, role, sizes):
    last = case.get(f"channels_last_{role}", case["channels_last"])
    order = [1, *range(len(sizes) - 1, 1, -1), 0] if last else range(len(sizes) - 1, -1, -1)
    steps, step = [0] * len(sizes), 1
    for axis in order:
        steps[axis] = step
        step = step * sizes[axis] + case.get(f"gap_{role}", 0) * (axis == 2)
    return steps


def type_of(case, role):
    return case.get(f"type_{role}", case["output"])


def is_plain(case):
    """The fused function takes some mixed layouts that no query admits, and those are left to it."""
    return case["form"] != "fused"


COMMON_VARIATIONS = [
    Variation("valid", taken=True, weight=20),
    *each("nan", ["old"], taken=True, beta=0, form="forward"),
    *each("nan", ["x"], alpha=0, form="forward"),
    *each("nan_mode", [0, 1], nan="x", **FUSED),
    *each("wrong", [("x", 0), ("x", 1), ("w", 0), ("w", 1), ("y", 1), ("y", 2)]),
    *each("wrong", [("z", 0), ("z", 2), ("bias", 0), ("bias", 1)], **FUSED),
    *[variation for role in "xwy" for variation in each(f"channels_last_{role}", [0, 1], taken=is_plain)],
    *[variation for role in "xy" for variation in each(f"gap_{role}", [8], taken=is_plain)],
    *each("channels_last_z", [0, 1], z="apart", **FUSED),
    *each("compute", ["f16", "bf16", "f64"]),
    *each("type_w", ["f16", "f32"]),
    *each("type_bias", ["f16", "f32"], **FUSED),
    *each("type_z", ["f16", "f32"], z="apart", **FUSED),
    *each("batch", [0]),
    Variation("no work space", {"workspace": "null"}, weight=3),
    Variation("no handle", {"handle": 0}),
]


class Cudnn:
    def __init__(self, gpu, paths):
        self.gpu = gpu
        self.library = Library(paths["cudnn"])
        self.handle = self.library.make("cudnnCreate")
        must(self.library.cudnnSetStream(self.handle, gpu.stream))

    valid_case = staticmethod(valid_convolution)
    drops_nan = staticmethod(has_no_product)

    @staticmethod
    def tolerance(_case):
        """Winograd and FFT round. One wrong term is at least 1."""
        return 0.5

    def buffers(self, case, output):
        addresses = {
            role: self.gpu.input(role, type_of(case, role), case.get("nan") == role)
            for role in ("x", "w", "y", "z", "bias")
        }
        addresses[{"backward": "x", "wgrad": "w"}.get(case["form"], "y")] = output
        if "shift" in case:
            addresses[case["shift"]] += SIZES[case["output"]]
        if case["z"] == "y":
            addresses["z"] = addresses["y"]
        return addresses

    def run(self, case):
        if case["z"] == "y":
            case |= {f"{what}_z": case[f"{what}_y"] for what in ("gap", "channels_last") if f"{what}_y" in case}
        with contextlib.ExitStack() as stack:
            call = self.prepare(stack, case)
            return self.gpu.both_ways(self.library, call, case["output"], case.get("nan") == "old")


class Legacy(Cudnn):
    variations: ClassVar = [
        *COMMON_VARIATIONS,
        *each("algorithm", [-1, *range(9)], form="forward"),
        *each("algorithm", [-1, *range(7)], form="backward"),
        *each("algorithm", [-1, *range(8)], form="wgrad"),
        *each("algorithm", [0, 2, 6], **FUSED),
        *each("algorithm", [0, 1], activation=5, **FUSED),
        *each("workspace", ["none", "null", "short"], algorithm=2, form="forward"),
        *each("activation", [0, 2, 3, 4, 5, 6], **FUSED),
        *each("math", [1, 2, 3], taken=True),
        *each("told_groups", [1, 2]),
        *each("alpha", [None]),
        *each("beta", [None]),
        *each("absent", ["x", "w", "y"]),
    ]

    @staticmethod
    def drops_nan(case):
        return has_no_product(case) or (case["form"] == "fused" and case["nan_mode"] == 0)

    def made(self, stack, kind, setter, *arguments):
        descriptor = self.library.make(f"cudnnCreate{kind}Descriptor")
        stack.callback(getattr(self.library, f"cudnnDestroy{kind}Descriptor"), descriptor)
        must(getattr(self.library, f"cudnnSet{setter}Descriptor")(descriptor, *arguments))
        return descriptor

    def describe(self, stack, case):
        described = {}
        for role, sizes in shapes(case).items():
            dtype, rank, ints = TYPES[type_of(case, role)], len(sizes), array(c_int, sizes)
            if role == "w":
                order = case.get("channels_last_w", case["channels_last"])
                described[role] = self.made(stack, "Filter", "FilterNd", dtype, order, rank, ints)
            else:
                steps = array(c_int, strides(case, role, sizes))
                described[role] = self.made(stack, "Tensor", "TensorNd", dtype, rank, ints, steps)
        return described

    def prepare(self, stack, case):
        of, form, library = self.describe(stack, case), case["form"], self.library
        axes = [array(c_int, case[name]) for name in ("pad", "stride", "dilation")]
        options = len(case["pad"]), *axes, case["mode"], TYPES[case["compute"]]
        convolution = self.made(stack, "Convolution", "ConvolutionNd", *options)
        must(library.cudnnSetConvolutionGroupCount(convolution, case.get("told_groups", case["groups"])))
        must(library.cudnnSetConvolutionMathType(convolution, case.get("math", 0)))
        kind = case.get("activation", 1), case["nan_mode"], c_double(1)
        activation = self.made(stack, "Activation", "Activation", *kind)
        algorithm = case.get("algorithm", case["batch"] % 2 if form != "fused" else 1)
        whole = self.gpu.workspace, self.gpu.workspace_bytes
        workspace = {"none": (0, 0), "null": (0, whole[1]), "short": (whole[0], 4)}.get(case.get("workspace"), whole)
        alpha, beta = (None if case[name] is None else pack("f32", [case[name], 0]) for name in ("alpha", "beta"))
        of[case.get("absent")] = 0

        def call(way, output):
            x, w, y, z, bias = ((of[role], address) for role, address in self.buffers(case, output).items())
            start, middle = (case.get("handle", self.handle), alpha), (convolution, algorithm, *workspace, beta)
            if form == "fused":
                return way.cudnnConvolutionBiasActivationForward(*start, *x, *w, *middle, *z, *bias, activation, *y)
            if form == "backward":
                return way.cudnnConvolutionBackwardData(*start, *w, *y, *middle, *x)
            if form == "wgrad":
                return way.cudnnConvolutionBackwardFilter(*start, *x, *y, *middle, *w)
            return way.cudnnConvolutionForward(*start, *x, *w, *middle, *y)

        return call


#: The types of attributes: cuDNN's number, and C's type.
HANDLE, TYPE, BOOL, INT, FLOAT, POINTER = (
    (0, c_void_p),
    (1, c_int),
    (2, ctypes.c_bool),
    (3, c_int64),
    (4, c_float),
    (6, c_void_p),
)
MODE, HEURISTIC, NAN_MODE, POINTWISE, CHILD = (7, c_int), (8, c_int), (10, c_int), (14, c_int), (15, c_void_p)
IDS = {"x": 1, "w": 2, "y": 3, "z": 4, "bias": 5}


class Graph(Cudnn):
    variations: ClassVar = [
        *COMMON_VARIATIONS,
        *each("more_at_end", [1], taken=True),
        *each("choice", [1, 2], taken=True),
        *each("activation", [101, 104, 107], **FUSED),
        *each("clip", [3, 4, 5], **FUSED),
        *each("pack", ["short", "extra", "twice", "unfinished"]),
        *each("shift", "xwy", alignment=2, output="f16"),
        *each("shift", "xwy", alignment=4, output="f32"),
    ]

    def made(self, stack, kind, attributes, finish=True):
        """`attributes` maps each one's number to its type and its values."""
        descriptor = c_void_p()
        must(self.library.cudnnBackendCreateDescriptor(kind, ctypes.byref(descriptor)))
        stack.callback(self.library.cudnnBackendDestroyDescriptor, descriptor)
        for name, ((number, c_type), *values) in attributes.items():
            must(self.library.cudnnBackendSetAttribute(descriptor, name, number, len(values), array(c_type, values)))
        if finish:
            must(self.library.cudnnBackendFinalize(descriptor))
        return descriptor.value

    def operations(self, stack, case):
        def tensor(role, virtual=0):
            sizes = shapes(case)[role]
            attributes = {
                900: (INT, case.get("alignment", 16)),
                901: (TYPE, TYPES["f32" if virtual else type_of(case, role)]),
                902: (INT, *sizes),
                903: (INT, *strides(case, role, sizes)),
                906: (INT, IDS[role] + 100 * virtual),
                907: (BOOL, bool(virtual)),
            }
            return CHILD, self.made(stack, 17, attributes)

        def pointwise(mode, first, result, options=(), second=()):
            kind = self.made(stack, 0, {0: (POINTWISE, mode), 1: (TYPE, 0), **dict(options)})
            return self.made(stack, 13, {750: (CHILD, kind), 751: first, 753: result, **dict(second)})

        attributes = {
            100: (TYPE, TYPES[case["compute"]]),
            101: (MODE, case["mode"]),
            106: (INT, len(case["pad"])),
            102: (INT, *case["dilation"]),
            103: (INT, *case["stride"]),
            104: (INT, *(pad + case.get("more_at_end", 0) for pad in case["pad"])),
            105: (INT, *case["pad"]),
        }
        fused = case["form"] == "fused"
        kind, first = {"backward": (12, 706), "wgrad": (11, 712)}.get(case["form"], (10, 700))
        # The attributes of the three operations come in the same order.
        parts = [
            (FLOAT, case["alpha"]),
            (FLOAT, 0 if fused else case["beta"]),
            (CHILD, self.made(stack, 1, attributes)),
        ]
        parts += [tensor("w"), tensor("x"), tensor("y", int(fused))]
        convolution = self.made(stack, kind, dict(enumerate(parts, first)))
        if not fused:
            return [convolution]
        options = {2: (NAN_MODE, case["nan_mode"])} | ({case["clip"]: (FLOAT, 3)} if "clip" in case else {})
        return [
            convolution,
            pointwise(0, tensor("y", 1), tensor("y", 2), second={752: tensor("z"), 755: (FLOAT, case["beta"])}),
            pointwise(0, tensor("y", 2), tensor("y", 3), second={752: tensor("bias")}),
            pointwise(case.get("activation", 100), tensor("y", 3), tensor("y"), options),
        ]

    def get(self, descriptor, name, kind, values):
        count = c_int64()
        must(self.library.cudnnBackendGetAttribute(descriptor, name, kind[0], len(values), ctypes.byref(count), values))
        return values[: count.value]

    def plan(self, stack, case):
        """From the fall-back engines, which need no compiling. `choice` skips so many of them."""
        graph = self.made(stack, 15, {801: (CHILD, *self.operations(stack, case)), 800: (HANDLE, self.handle)})
        heuristic = self.made(stack, 4, {201: (CHILD, graph), 200: (HEURISTIC, 2)})
        room = array(c_void_p, [self.made(stack, 3, {}, finish=False) for _ in range(6)])
        for config in self.get(heuristic, 202, CHILD, room)[case.get("choice", 0) :]:
            with contextlib.suppress(Refused):
                plan = self.made(stack, 5, {400: (HANDLE, self.handle), 401: (CHILD, config)})
                if self.get(plan, 402, INT, array(c_int64, [0]))[0] <= self.gpu.workspace_bytes:
                    return plan
        raise Refused

    def prepare(self, stack, case):
        plan = self.plan(stack, case)
        roles = list(IDS)[: 5 if case["form"] == "fused" else 3]
        roles = {"short": roles[1:], "extra": list(IDS), "twice": [*roles, "w"]}.get(case.get("pack"), roles)

        def call(way, output):
            buffers = self.buffers(case, output)
            attributes = {
                1000: (INT, *(IDS[role] for role in roles)),
                1001: (POINTER, *(buffers[role] for role in roles)),
                1003: (POINTER, 0 if "workspace" in case else self.gpu.workspace),
            }
            variant = self.made(stack, 16, attributes, finish=case.get("pack") != "unfinished")
            return way.cudnnBackendExecute(case.get("handle", self.handle), plan, variant)

        return call
