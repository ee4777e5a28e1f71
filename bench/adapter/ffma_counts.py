"""Counts the FFMAs in PyTorch's own kernels with Nsight Compute, to show which are worth an override.

A CMP 50HX issues about 0.43 FFMAs in the time that it moves a byte. A kernel with fewer for each byte is not held up.
"""

import csv
import subprocess
import sys

import torch
from torch.nn import functional as F

ROWS, LENGTH = 1024, 1024
FFMA_PER_BYTE = 0.43

#: Each is one kernel, and has the fp16 tensors that it reads or writes.
OPERATIONS = {
    "add": (3, lambda x, _: x + x),
    "mul": (3, lambda x, _: x * x),
    "embedding": (2, lambda x, index: F.embedding(index, x)),
    "cast to fp32": (3, lambda x, _: x.float()),
    "square": (2, lambda x, _: x.pow(2)),
    "mean": (1, lambda x, _: x.mean(-1)),
    "relu": (2, lambda x, _: x.relu()),
    "silu": (2, lambda x, _: F.silu(x)),
    "gelu": (2, lambda x, _: F.gelu(x)),
    "sigmoid": (2, lambda x, _: x.sigmoid()),
    "tanh": (2, lambda x, _: x.tanh()),
    "mish": (2, lambda x, _: F.mish(x)),
    "softplus": (2, lambda x, _: F.softplus(x)),
    "elu": (2, lambda x, _: F.elu(x)),
    "div": (3, lambda x, _: x / x),
}


def run_each() -> None:
    x, index = torch.randn(ROWS, LENGTH).half().cuda(), torch.randperm(ROWS).cuda()
    for _, function in OPERATIONS.values():
        function(x, index)  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()


def main() -> None:
    metric = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
    command = ["ncu", "--csv", "--clock-control", "none", "--metrics", metric, sys.executable, __file__, "run"]
    lines = [line for line in subprocess.check_output(command, text=True).splitlines() if line.startswith('"')]
    print("| operation, fp16 | FFMAs for each element | their time over that of its memory traffic |\n|---|---|---|")
    for (name, (tensors, _)), kernel in zip(OPERATIONS.items(), csv.DictReader(lines), strict=True):
        count = float(kernel["Metric Value"].replace(",", "")) / (ROWS * LENGTH)
        print(f"| {name} | {count:.1f} | {count / (2 * tensors * FFMA_PER_BYTE):.1f} |")


if __name__ == "__main__":
    run_each() if sys.argv[1:] == ["run"] else main()
