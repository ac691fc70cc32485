"""Compares a whole output with its reference, and says where the errors sit."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from flopwatch.ops.base import Expected

_CHUNK = 1 << 24
_LARGEST_TILE = 256


@dataclass(frozen=True)
class OutputCheck:
    """`worst` is the largest error as a share of its tolerance; `fault` is None if none exceeds it."""

    worst: float
    fault: str | None = None
    unwritten: bool = False


def poison_in(dtype: torch.dtype, poison: float) -> float:
    """`poison`, or what stands for it in a type that cannot hold it."""
    if dtype.is_floating_point:
        return max(poison, torch.finfo(dtype).min)
    limits = torch.iinfo(dtype)
    return limits.max if math.isnan(poison) else max(int(poison), limits.min + 1)


def _span(name: str, bad: Tensor) -> tuple[str, bool]:
    """Which rows or columns hold errors, and whether they are just the last few."""
    places = bad.nonzero().flatten()
    first, last, total = int(places[0]), int(places[-1]), len(bad)
    if len(places) == total:
        return f"all {name}s", False
    at_end = last == total - 1 and total - first <= min(_LARGEST_TILE, total // 2)
    if first == last:
        return f"{name} {first}", at_end
    some = "" if len(places) == last - first + 1 else f"{len(places)} of "
    return f"{some}{name}s {first} to {last}", at_end


def compare(name: str, output: Tensor, expected: Expected, poison: float) -> OutputCheck:
    """Allows the tolerance, and one unit in the last place of a floating-point output, so truncation passes.

    An infinity must be matched exactly. A tensor of more than two dimensions is taken as rows of its last.
    """
    reference, poison = torch.atleast_1d(expected.value), poison_in(output.dtype, poison)
    width = reference.shape[-1]
    allowed = torch.as_tensor(expected.tolerance, dtype=torch.float32, device=reference.device)
    got, want, allowed = (t.reshape(-1, width) for t in (output, reference, allowed.expand(reference.shape)))
    info = torch.finfo(output.dtype) if output.is_floating_point() else None
    kind = torch.float32 if info else torch.float64
    bad_rows = torch.zeros(len(want), dtype=torch.bool, device=want.device)
    bad_columns = torch.zeros(width, dtype=torch.bool, device=want.device)
    worst, example, wrong, untouched = 0.0, "", 0, 0
    band = max(1, _CHUNK // width)
    for top in range(0, len(want), band):
        rows = slice(top, top + band)
        values, right = got[rows].to(kind), want[rows].to(kind)
        limit = allowed[rows]
        if info:
            limit = right.abs().add_(limit).clamp_(min=info.tiny).mul_(info.eps).add_(limit)
        shares = (values - right).abs_().div_(limit).nan_to_num_(nan=torch.inf, posinf=torch.inf)
        shares.masked_fill_(values == right, 0)
        largest = float(shares.max())
        if largest > 1:
            bad = shares > 1
            bad_rows[rows] = bad.any(1)
            bad_columns |= bad.any(0)
            wrong += int(bad.sum())
            untouched += int((bad & (values.isnan() if poison != poison else values == poison)).sum())
            if largest > worst:
                row, column = divmod(int(shares.argmax()), width)
                example = (
                    f"[{top + row}, {column}] is {float(values[row, column]):.6g}, "
                    f"not {float(right[row, column]):.6g} \u00b1 {float(limit[row, column]):.2g}"
                )
        worst = max(worst, largest)
    if not wrong:
        return OutputCheck(worst)
    (in_rows, last_rows), (in_columns, last_columns) = _span("row", bad_rows), _span("column", bad_columns)
    where = f"{in_rows}, {in_columns}{': the last tile' if last_rows or last_columns else ''}"
    state = "wrong"
    if untouched == wrong:
        state = "NaN or never written" if poison != poison else "never written"
    fault = f"{wrong:,} of {want.numel():,} elements of {name} are {state}, in {where}; {name}{example}"
    return OutputCheck(worst, fault, untouched == wrong)
