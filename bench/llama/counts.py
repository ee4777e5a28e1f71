"""From Nsight Compute's output for two short models to the figures of the whole one."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable

from ..models import ncu
from ..models.projection import TENSOR_FAMILIES, Kernel, Rates, bytes_accessed, operations_in

LAYERS = 32
BYTES_READ = "dram__bytes_read.sum"
#: Each metric gets a run of its own. Together they need two passes, between which ncu restores the whole model.
RUNS = {
    "opcodes": [*ncu.COMMON_OPTIONS, "--metrics", ncu.OPCODES, "--cache-control", "none"],
    "bytes": [*ncu.COMMON_OPTIONS, "--metrics", BYTES_READ, "--cache-control", "all"],
}


def read_kernels(of_opcodes: Iterable[str], of_bytes: Iterable[str]) -> list[Kernel]:
    kernels: list[Kernel] = []
    launches = ncu.read_launches(of_opcodes), ncu.read_launches(of_bytes, BYTES_READ)
    for row, twin in itertools.zip_longest(*launches):
        if row is None or twin is None or row["Kernel Name"] != twin["Kernel Name"]:
            raise ValueError(f"the two runs differ at launch {len(kernels)}")
        opcodes = ncu.opcode_counts(row[ncu.OPCODES])
        moved = ncu.number(twin[BYTES_READ].partition(" (")[0]) + bytes_accessed(opcodes, "STG?", "UTMASTG", 0)
        kernels.append(Kernel(row["Kernel Name"], 1, operations_in(opcodes), moved))
    if not kernels:
        raise ValueError("ncu profiled no kernel")
    return kernels


@dataclasses.dataclass(frozen=True)
class Step:
    """The last layer differs from the rest, so the difference of two models stands for those."""

    of_one_layer: list[Kernel]
    longer: list[Kernel]
    layers: int  # of the longer

    def total(self, of: Callable[[Kernel], float]) -> float:
        first, second = (sum(map(of, kernels)) for kernels in (self.of_one_layer, self.longer))
        return first + (second - first) * (LAYERS - 1) / (self.layers - 1)

    def seconds(self, rates: Rates) -> float:
        return self.total(lambda kernel: kernel.seconds(rates))

    def throttled(self) -> list[float]:
        """DP4A, and the tensor cores' multiply-adds."""
        return [
            self.total(lambda kernel: kernel.operations["dp4a"]),
            self.total(lambda kernel: sum(kernel.operations[family] for family in TENSOR_FAMILIES)),
        ]
