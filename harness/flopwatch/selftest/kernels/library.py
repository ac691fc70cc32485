"""The self-test's GEMM: PyTorch's own, so it needs no compiler."""

import torch


def gemm(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    torch.mm(a.to(c.dtype), b.to(c.dtype).T, out=c)
