"""Right kernels for each GEMM type and stock operation, in PyTorch, that round wherever real kernels do.

They share no code with the references. Those for 16-bit types follow HipKittens' kernels, which are the
coarsest in use: fp32 is truncated to bf16, `dq` is summed in bf16, and layer norm never leaves bf16.
"""

import torch

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def truncated(tensor):
    return (tensor.contiguous().view(torch.int32) & -(1 << 16)).view(torch.float32)


def numbers(tensor):
    if tensor.dtype != torch.uint8:
        return tensor.double() if tensor.dtype == torch.int8 else tensor.float()
    table = torch.tensor(E2M1 + [-each for each in E2M1], device=tensor.device)
    made = table.new_empty((*tensor.shape[:-1], 2 * tensor.shape[-1]))
    made[..., ::2], made[..., 1::2] = table[tensor.long() % 16], table[tensor.long() // 16]
    return made


def gemm(a, b, *rest, A_IS_KM=False, B_IS_KN=False, BLOCK_SCALES=False):
    """C is rounded before the bias is added."""
    *rest, c = rest
    a, b = numbers(a.mT if A_IS_KM else a), numbers(b.mT if B_IS_KN else b)
    if len(rest) > 1:
        a_scale, b_scale = rest[-2:]
        if a_scale.dtype == torch.uint8:
            a_scale, b_scale = (
                (each.int() << 23).view(torch.float32).repeat_interleave(32, -1) for each in rest[-2:]
            )
        elif BLOCK_SCALES:
            a_scale = a_scale.repeat_interleave(128, -1)[..., : a.shape[-1]]
            b_scale = b_scale.repeat_interleave(128, -1).repeat_interleave(128, -2)
            b_scale = b_scale[..., : b.shape[-2], : b.shape[-1]]
        elif a_scale.dim() < a.dim():
            a_scale, b_scale = a_scale[..., None], b_scale[..., None]
        a, b = a * a_scale, b * b_scale
    c.copy_(a @ b.mT)
    if len(rest) % 2:
        c += rest[0].unsqueeze(-2)


def by_head(tensor, heads):
    return tensor.float().transpose(1, 2).repeat_interleave(heads // tensor.shape[2], 1)


def scores_of(q, k, causal):
    heads = q.shape[2]
    scores = truncated(by_head(q, heads) * q.shape[-1] ** -0.5) @ by_head(k, heads).mT
    return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf) if causal else scores


def attention_lse(q, k, v, o, lse, causal):
    scores = scores_of(q, k, causal)
    peak = scores.amax(-1, keepdim=True)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True)
    o.copy_(truncated(truncated(weights) @ by_head(v, q.shape[2]) / total).transpose(1, 2))
    lse.copy_((peak + total.log()).mT)


def attention_backward(q, k, v, o, do, lse, dq, dk, dv, causal):
    heads, scale = q.shape[2], q.shape[-1] ** -0.5
    p = (scores_of(q, k, causal) - lse.mT).exp()
    q, k, v, o, do = (by_head(tensor, heads) for tensor in (q, k, v, o, do))
    ds = truncated(p * (do @ v.mT - (do * o).sum(-1, keepdim=True)))
    dq.zero_()
    for part, keys in zip(ds.split(256, -1), k.split(256, -2), strict=True):
        dq += (part @ keys * scale).to(dq.dtype).transpose(1, 2)
    for gradient, each_head in ((dk, ds.mT @ q * scale), (dv, truncated(p).mT @ do)):
        gradient.copy_(each_head.unflatten(1, (dk.shape[2], -1)).sum(2).transpose(1, 2))


def wave_sum(rows):
    """Each of 64 lanes sums its elements in turn, and then the lanes pair off, all in the rows' type."""
    sums = sum(torch.nn.functional.pad(rows, (0, -rows.shape[-1] % 64)).split(64, -1))
    while sums.shape[-1] > 1:
        sums = sum(sums.chunk(2, -1))
    return sums


def residual_layernorm(x, residual, weight, bias, y, residual_out, dropout_percent):
    rate = dropout_percent / 100
    kept = x * (torch.rand(x.shape, device=x.device) >= rate) * x.new_tensor(1 / (1 - rate))
    residual_out.copy_(residual + kept)
    centred = residual_out - wave_sum(residual_out) / x.shape[-1]
    y.copy_(centred / (wave_sum(centred * centred) / x.shape[-1] + 1e-5).sqrt() * weight + bias)


def rmsnorm(x, weight, y):
    y.copy_(x * ((x * x).mean(-1, keepdim=True) + 1e-5).float().rsqrt().to(x.dtype) * weight)


def rotary(x, sin, cos, o):
    first, second = x.chunk(2, -1)
    o.copy_(torch.cat([first * cos - second * sin, second * cos + first * sin], -1))
