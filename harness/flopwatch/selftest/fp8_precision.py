"""Measures how many bits the matrix unit keeps of an fp8 sum. Run it with `python -m` and a GPU's index."""

import sys
from collections.abc import Callable

import torch

from flopwatch.backends.rocm.runtime import RocmRuntime
from flopwatch.ops.base import Problem

_SIZE = 128
# Powers of two that both e4m3 formats hold as normal numbers.
_EXPONENTS = range(7, -7, -1)
_FP32_BITS = 23


def fraction_bits(gemm: Callable[..., object], dtype: torch.dtype, device: torch.device) -> int:
    """How many bits below an instruction's largest product another can be, and still be added."""
    drops = torch.tensor([_EXPONENTS[0] - exponent for exponent in _EXPONENTS])
    small, count = torch.tensor([2.0**exponent for exponent in _EXPONENTS]), len(_EXPONENTS)
    a = torch.zeros(_SIZE, _SIZE)
    a[:count, :4] = torch.stack([small[:1].expand(count), small, small, small[:1].expand(count)], dim=1)
    b = a.clone()
    b[:, 3] *= -1  # The two large products cancel, and leave what was kept of the two small ones.
    c = torch.empty(_SIZE, _SIZE, dtype=torch.bfloat16, device=device)
    gemm(a.to(device).to(dtype), b.to(device).to(dtype), c)
    lost = c[:count, :count].cpu().float() != 2 * small.outer(small)
    return min([_FP32_BITS, *(drops[:, None] + drops - 1)[lost].tolist()])


if __name__ == "__main__":
    runtime = RocmRuntime(int(sys.argv[1]))
    gemm = runtime.torch_gemm(Problem(dict.fromkeys("mnk", _SIZE), "fp8", "bf16", "nk"))
    print(fraction_bits(gemm, runtime.dtype("fp8"), runtime.torch_device))
