"""An AMD architecture's fp8 types in PyTorch."""

import torch

from flopwatch.hardware.architectures import ARCHITECTURES
from flopwatch.ops.base import Unsupported


def fp8_dtype(arch: str, kind: str) -> torch.dtype:
    """`kind` is `fp8` or `bf8`."""
    name = ARCHITECTURES[arch].fp8_format if arch in ARCHITECTURES else None
    if name is None:
        raise Unsupported(f"{arch} has no fp8 arithmetic that flopwatch knows")
    dtype: torch.dtype = getattr(
        torch, name if kind == "fp8" else name.replace("e4m3", "e5m2").removesuffix("fn")
    )
    return dtype
