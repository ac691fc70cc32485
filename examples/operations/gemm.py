"""One GEMM for every type, with a batch, a bias and any kind of scales.

K goes by in steps that share their scales. Each step's products are summed by the matrix units, then
scaled and added in fp32, so a short fp8 accumulator loses little.
"""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit
def load_tile(base, rows, ks, height, k, row_stride, k_stride, packed: tl.constexpr):
    inside = (rows < height) & (ks < k)
    if packed:
        codes = (tl.load(base + rows * row_stride + ks // 2, inside, 0).to(tl.int32) >> (ks % 2 * 4)) & 15
        # As the top bits of an fp16, an e2m1 is 2^14 times too small, subnormal or not.
        bits = ((codes & 8) << 12) | ((codes & 7) << 9)
        tile = (bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 16384).to(tl.float16)
    else:
        tile = tl.load(base + rows * row_stride + ks * k_stride, inside, 0.0)
    return tile


@triton.jit
def load_scales(base, rows, first, height, layout):
    """`layout` is the rows and the steps of K that share a scale, and the scales in a row."""
    scales = tl.load(base + rows // layout[0] * layout[2] + first // layout[1], rows < height, 0)
    if base.dtype.element_ty == tl.uint8:
        scales = (scales.to(tl.int32) << 23).to(tl.float32, bitcast=True)
    return scales


@triton.jit
def multiply(
    a,
    b,
    bias,
    a_scale,
    b_scale,
    c,
    sizes,
    a_strides,
    b_strides,
    a_scaling,
    b_scaling,
    tile: tl.constexpr,
    step: tl.constexpr,
    packed: tl.constexpr,
):
    m, n, k = sizes
    index = tl.program_id(2).to(tl.int64)
    rows = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    columns = tl.program_id(1).to(tl.int64) * tile + tl.arange(0, tile)
    a += index * a_strides[0]
    b += index * b_strides[0]
    sums = tl.zeros((tile, tile), tl.int32 if c.dtype.element_ty == tl.int32 else tl.float32)
    for first in range(0, k, step):
        ks = first + tl.arange(0, step)
        left = load_tile(a, rows[:, None], ks[None, :], m, k, a_strides[1], a_strides[2], packed)
        right = load_tile(b, columns[None, :], ks[:, None], n, k, b_strides[1], b_strides[2], packed)
        part = tl.dot(left, right).to(sums.dtype)
        if a_scale is not None:
            part *= load_scales(a_scale + index * a_scaling[3], rows, first, m, a_scaling)[:, None]
            part *= load_scales(b_scale + index * b_scaling[3], columns, first, n, b_scaling)[None, :]
        sums += part
    if bias is not None:
        sums += tl.load(bias + index * n + columns, columns < n, 0).to(sums.dtype)[None, :]
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(c + (index * m + rows[:, None]) * n + columns[None, :], sums.to(c.dtype.element_ty), inside)


def gemm(a: torch.Tensor, b: torch.Tensor, *rest: torch.Tensor, **params: bool) -> None:
    """`rest` is the bias, if there is one, the two tensors of scales, if there are any, and C."""
    *rest, c = rest
    bias, scales = rest[0] if len(rest) % 2 else None, rest[len(rest) % 2 :]
    batch, packed = len(c) if c.dim() == 3 else 1, a.dtype == torch.uint8
    a, b = (each.view(batch, *each.shape[-2:]) for each in (a, b))
    a, b = a.mT if params.get("A_IS_KM") else a, b.mT if params.get("B_IS_KN") else b
    m, n, k = *c.shape[-2:], a.shape[2] * (2 if packed else 1)
    step, shared_k, shared_rows = 128 if a.element_size() == 1 else 64, k, (1, 1)
    if scales and scales[0].dtype == torch.uint8:
        step = shared_k = 32
    elif params.get("BLOCK_SCALES"):
        shared_k, shared_rows = 128, (1, 128)
    elif scales and scales[0].dim() < c.dim():
        shared_rows = (m, n)
    layouts = [
        (rows, shared_k, each.shape[-1], each.numel() // batch)
        for rows, each in zip(shared_rows, scales, strict=False)
    ]
    tensors = (a, b, bias, *(scales or (None, None)), c)
    multiply[triton.cdiv(m, TILE), triton.cdiv(n, TILE), batch](
        *tensors, (m, n, k), a.stride(), b.stride(), *(layouts or (0, 0)), TILE, step, packed
    )
