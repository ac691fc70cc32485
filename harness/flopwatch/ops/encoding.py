"""Converts between numbers and the tensors that store them, for the types that PyTorch cannot cast."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

# The magnitudes of e2m1, by code. The fourth bit is the sign.
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E8M0_BIAS = 127


def encode(values: Tensor, dtype: str, out: Tensor) -> None:
    """Rounds fp32 `values` into `out`, to the nearest number in the type's range."""
    import torch

    if dtype == "mxfp4":
        magnitudes = values.new_tensor(_E2M1)
        codes = torch.bucketize(values.abs(), (magnitudes[1:] + magnitudes[:-1]) / 2, out_int32=True)
        codes += 8 * (values < 0)
        out.copy_(codes[..., 0::2] + 16 * codes[..., 1::2])
    elif dtype == "e8m0":
        out.copy_((values.log2().round() + _E8M0_BIAS).clamp(0, 254))
    elif not out.is_floating_point():
        limits = torch.iinfo(out.dtype)
        out.copy_(values.round().double().clamp(limits.min, limits.max))
    elif out.element_size() == 1:
        largest = torch.finfo(out.dtype).max
        out.copy_(values.clamp(-largest, largest))
    else:
        out.copy_(values)


def decode(tensor: Tensor, dtype: str) -> Tensor:
    """The numbers that a tensor of this type stores, in fp64. A byte of mxfp4 gives its low half first."""
    import torch

    if dtype == "mxfp4":
        numbers = torch.tensor(
            [*_E2M1, *(-each for each in _E2M1)], dtype=torch.float64, device=tensor.device
        )
        return numbers[torch.stack([tensor & 15, tensor >> 4], -1).flatten(-2).int()]
    if dtype == "e8m0":
        return (tensor.double() - _E8M0_BIAS).exp2()
    return tensor.double()
