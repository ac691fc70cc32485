"""The operations that read each row once: RMS norm, residual layer norm with dropout, and rotary."""

import itertools

import triton
import triton.language as tl
from torch import Tensor

ROTARY_ROWS = 16
_seeds = itertools.count(2)


@triton.jit
def load_row(tensor, start, columns, width):
    return tl.load(tensor + start + columns, columns < width, 0.0).to(tl.float32)


@triton.jit
def rms_normalise(x, weight, y, width, block: tl.constexpr):
    start, columns = tl.program_id(0).to(tl.int64) * width, tl.arange(0, block)
    row = load_row(x, start, columns, width)
    row *= tl.rsqrt(tl.sum(row * row) / width + 1e-5) * load_row(weight, 0, columns, width)
    tl.store(y + start + columns, row.to(y.dtype.element_ty), columns < width)


@triton.jit(do_not_specialize=["seed"])
def add_and_normalise(
    x, residual, weight, bias, y, total, width, seed, rate: tl.constexpr, block: tl.constexpr
):
    start, columns = tl.program_id(0).to(tl.int64) * width, tl.arange(0, block)
    row = load_row(x, start, columns, width)
    if rate > 0:
        row = tl.where(tl.rand(seed, (start + columns).to(tl.int32)) < rate, 0.0, row / (1 - rate))
    row += load_row(residual, start, columns, width)
    tl.store(total + start + columns, row.to(total.dtype.element_ty), columns < width)
    row = tl.where(columns < width, row - tl.sum(row) / width, 0.0)
    row *= tl.rsqrt(tl.sum(row * row) / width + 1e-5) * load_row(weight, 0, columns, width)
    row += load_row(bias, 0, columns, width)
    tl.store(y + start + columns, row.to(y.dtype.element_ty), columns < width)


@triton.jit
def rotate(x, sin, cos, o, count, seq, half, height: tl.constexpr, block: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * height + tl.arange(0, height)[:, None]
    columns = tl.arange(0, block)[None, :]
    inside, low, angles = (
        (rows < count) & (columns < half),
        rows * 2 * half + columns,
        rows % seq * half + columns,
    )
    first, second = tl.load(x + low, inside).to(tl.float32), tl.load(x + low + half, inside).to(tl.float32)
    sines, cosines = (
        tl.load(sin + angles, inside).to(tl.float32),
        tl.load(cos + angles, inside).to(tl.float32),
    )
    tl.store(o + low, (first * cosines - second * sines).to(o.dtype.element_ty), inside)
    tl.store(o + low + half, (second * cosines + first * sines).to(o.dtype.element_ty), inside)


def rmsnorm(x: Tensor, weight: Tensor, y: Tensor) -> None:
    rms_normalise[(len(x),)](x, weight, y, len(weight), triton.next_power_of_2(len(weight)))


def residual_layernorm(*tensors: Tensor, dropout_percent: int) -> None:
    width = tensors[0].shape[-1]
    add_and_normalise[(tensors[0].numel() // width,)](
        *tensors, width, next(_seeds), dropout_percent / 100, triton.next_power_of_2(width)
    )


def rotary(x: Tensor, sin: Tensor, cos: Tensor, o: Tensor) -> None:
    (seq, half), count = sin.shape, x.numel() // x.shape[-1]
    grid = (triton.cdiv(count, ROTARY_ROWS),)
    rotate[grid](x, sin, cos, o, count, seq, half, ROTARY_ROWS, triton.next_power_of_2(half))
