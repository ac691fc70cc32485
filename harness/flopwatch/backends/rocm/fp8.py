"""An AMD architecture's fp8 type in PyTorch."""

import torch

from flopwatch.hardware.architectures import ARCHITECTURES
from flopwatch.ops.base import Unsupported


def fp8_dtype(arch: str) -> torch.dtype:
    name = ARCHITECTURES[arch].fp8_format if arch in ARCHITECTURES else None
    if name is None:
        raise Unsupported(f"{arch} has no fp8 arithmetic that flopwatch knows")
    dtype: torch.dtype = getattr(torch, name)
    return dtype
