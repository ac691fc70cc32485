"""Attention with its log-sum-exp, and its backward pass in two kernels, neither of which needs atomics."""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def places(head, heads, first, seq, head_dim: tl.constexpr, block: tl.constexpr):
    """Of a block of one head's rows, in a tensor of (batch, seq, heads, head_dim)."""
    rows = tl.program_id(2).to(tl.int64) * seq + first + tl.arange(0, block)
    return (rows[:, None] * heads + head) * head_dim + tl.arange(0, head_dim)[None, :]


@triton.jit
def lse_places(head, heads, first, seq, block: tl.constexpr):
    return (tl.program_id(2).to(tl.int64) * heads + head) * seq + first + tl.arange(0, block)


@triton.jit
def score(queries, keys, top, first, scale, block: tl.constexpr, causal: tl.constexpr):
    scores = tl.dot(queries, tl.trans(keys)) * scale
    if causal:
        steps = tl.arange(0, block)
        scores = tl.where(top + steps[:, None] >= first + steps[None, :], scores, -1e30)
    return scores


@triton.jit
def forward(q, k, v, o, lse, sizes, scale, head_dim: tl.constexpr, block: tl.constexpr, causal: tl.constexpr):
    seq, heads, kv_heads = sizes
    top, head = tl.program_id(0) * block, tl.program_id(1)
    mine = places(head, heads, top, seq, head_dim, block)
    queries = tl.load(q + mine)
    peak, total = tl.full((block,), -1e30, tl.float32), tl.zeros((block,), tl.float32)
    sums = tl.zeros((block, head_dim), tl.float32)
    for first in range(0, top + block if causal else seq, block):
        theirs = places(head * kv_heads // heads, kv_heads, first, seq, head_dim, block)
        scores = score(queries, tl.load(k + theirs), top, first, scale, block, causal)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(v + theirs), sums * fade[:, None])
        peak = new_peak
    tl.store(o + mine, (sums / total[:, None]).to(o.dtype.element_ty))
    tl.store(lse + lse_places(head, heads, top, seq, block), peak + tl.log(total))


@triton.jit
def score_gradients(scores, values, grads, outputs, lse, scale):
    """The probabilities, and the gradient of the unscaled scores."""
    p = tl.exp(scores - lse[:, None])
    delta = tl.sum(grads.to(tl.float32) * outputs.to(tl.float32), 1)
    ds = p * (tl.dot(grads, tl.trans(values)) - delta[:, None]) * scale
    return p.to(values.dtype), ds.to(values.dtype)


@triton.jit
def backward_queries(
    q, k, v, o, do, lse, dq, sizes, scale, head_dim: tl.constexpr, block: tl.constexpr, causal: tl.constexpr
):
    seq, heads, kv_heads = sizes
    top, head = tl.program_id(0) * block, tl.program_id(1)
    mine = places(head, heads, top, seq, head_dim, block)
    queries, grads, outputs = tl.load(q + mine), tl.load(do + mine), tl.load(o + mine)
    logs = tl.load(lse + lse_places(head, heads, top, seq, block))
    sums = tl.zeros((block, head_dim), tl.float32)
    for first in range(0, top + block if causal else seq, block):
        theirs = places(head * kv_heads // heads, kv_heads, first, seq, head_dim, block)
        keys = tl.load(k + theirs)
        scores = score(queries, keys, top, first, scale, block, causal)
        sums = tl.dot(
            score_gradients(scores, tl.load(v + theirs), grads, outputs, logs, scale)[1], keys, sums
        )
    tl.store(dq + mine, sums.to(dq.dtype.element_ty))


@triton.jit
def backward_keys(
    q,
    k,
    v,
    o,
    do,
    lse,
    dk,
    dv,
    sizes,
    scale,
    head_dim: tl.constexpr,
    block: tl.constexpr,
    causal: tl.constexpr,
):
    seq, heads, kv_heads = sizes
    first, shared, group = tl.program_id(0) * block, tl.program_id(1), heads // kv_heads
    mine = places(shared, kv_heads, first, seq, head_dim, block)
    keys, values = tl.load(k + mine), tl.load(v + mine)
    of_keys, of_values = tl.zeros((block, head_dim), tl.float32), tl.zeros((block, head_dim), tl.float32)
    for head in range(shared * group, (shared + 1) * group):
        for top in range(first if causal else 0, seq, block):
            theirs = places(head, heads, top, seq, head_dim, block)
            queries, grads = tl.load(q + theirs), tl.load(do + theirs)
            logs = tl.load(lse + lse_places(head, heads, top, seq, block))
            scores = score(queries, keys, top, first, scale, block, causal)
            p, ds = score_gradients(scores, values, grads, tl.load(o + theirs), logs, scale)
            of_keys = tl.dot(tl.trans(ds), queries, of_keys)
            of_values = tl.dot(tl.trans(p), grads, of_values)
    tl.store(dk + mine, of_keys.to(dk.dtype.element_ty))
    tl.store(dv + mine, of_values.to(dv.dtype.element_ty))


def _launch(kernel: triton.JITFunction, grid_heads: int, *tensors: torch.Tensor, causal: bool) -> None:
    batch, seq, heads, head_dim = tensors[0].shape
    if seq % BLOCK or head_dim != triton.next_power_of_2(head_dim):
        raise NotImplementedError(f"seq must be a multiple of {BLOCK}, and head_dim a power of two")
    sizes = seq, heads, tensors[1].shape[2]
    kernel[seq // BLOCK, grid_heads, batch](
        *tensors, sizes, head_dim**-0.5, head_dim, BLOCK, causal, num_stages=2
    )


def attention_lse(*tensors: torch.Tensor, causal: bool) -> None:
    _launch(forward, tensors[0].shape[2], *tensors, causal=causal)


def attention_backward(*tensors: torch.Tensor, causal: bool) -> None:
    *inputs, dq, dk, dv = tensors
    _launch(backward_queries, dq.shape[2], *inputs, dq, causal=causal)
    _launch(backward_keys, dk.shape[2], *inputs, dk, dv, causal=causal)
