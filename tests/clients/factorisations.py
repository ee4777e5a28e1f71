"""Prints the errors of cuSOLVER's fp32 factorisations against float64, as JSON. Each is a mean of four matrices."""

import json

import torch

FUNCTIONS = {
    **{
        f"svd by {name}": lambda x, name=name: torch.linalg.svdvals(x, driver=name if x.is_cuda else None)
        for name in ("gesvd", "gesvdj")
    },
    "eigh": lambda x: torch.linalg.eigvalsh(x + x.T),
    "qr": lambda x: torch.linalg.qr(x).R.abs(),
    "cholesky": lambda x: torch.linalg.cholesky((x + x.T) + 64 * torch.eye(len(x), device=x.device)),
    "solve": lambda x: torch.linalg.solve(x + 32 * torch.eye(len(x), device=x.device), x),
}


def error_of(function, x):
    right = function(x.double())
    return float((function(x.cuda()).cpu() - right).norm() / right.norm())


torch.manual_seed(0)
matrices = torch.randn(4, 256, 256)
print(
    json.dumps(
        {name: sum(error_of(function, x) for x in matrices) / len(matrices) for name, function in FUNCTIONS.items()}
    )
)
