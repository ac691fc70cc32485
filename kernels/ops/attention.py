"""Attention forward: entry(q, k, v, o, causal=...), each tensor as (batch, seq, heads, head_dim).

`k` and `v` have `kv_heads` heads, each shared by a group of neighbouring query heads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from flopwatch import Expected, Library, Operation, Problem, TensorSpec, Unsupported

# Commands read this file before any worker starts, and importing torch would cost them seconds.
if TYPE_CHECKING:
    from torch import Tensor

SCORES_AT_ONCE = 1 << 25


class Attention(Operation):
    dimensions = ("batch", "heads", "kv_heads", "seq", "head_dim")
    options = {"causal": False}
    suites = {
        "small": ["1x4x4x256x64", "1x8x2x512x64,causal=true"],
        "attention": [
            f"4x{heads}x{seq}x128,causal={causal}"
            for heads in ("16x16", "64x8")
            for seq in (1024, 4096)
            for causal in ("false", "true")
        ],
    }

    def tensor(self, name: str, problem: Problem, heads: str, dtype: str) -> TensorSpec:
        shape = problem.shape
        if shape["heads"] % shape["kv_heads"]:
            raise Unsupported("heads must be a multiple of kv_heads")
        return TensorSpec(name, (shape["batch"], shape["seq"], shape[heads], shape["head_dim"]), dtype)

    def lse(self, problem: Problem) -> TensorSpec:
        """The natural logarithm of the sum of each row's exponentiated scores."""
        shape = problem.shape
        return TensorSpec("lse", (shape["batch"], shape["heads"], 1, shape["seq"]), "fp32")

    def inputs(self, problem: Problem) -> list[TensorSpec]:
        large = problem.beyond_fp16
        return [
            replace(self.tensor(name, problem, heads, problem.dtype), stretch=stretch)
            for name, heads, stretch in (
                ("q", "heads", large),
                ("k", "kv_heads", 1 / large),
                ("v", "kv_heads", large),
            )
        ]

    def outputs(self, problem: Problem) -> list[TensorSpec]:
        return [self.tensor("o", problem, "heads", problem.out_dtype)]

    def flops(self, problem: Problem) -> float:
        shape = problem.shape
        full = 4.0 * shape["batch"] * shape["heads"] * shape["seq"] ** 2 * shape["head_dim"]
        return full / 2 if shape["causal"] else full

    def scores(self, problem: Problem, q: Tensor, k: Tensor) -> Iterator[tuple[int, int, slice, Tensor]]:
        """A head, its head of keys, a band of its rows, and their scaled and masked scores in fp64."""
        import torch

        batch, seq, heads, head_dim = q.shape
        band = max(1, SCORES_AT_ONCE // (batch * seq))
        places = torch.arange(seq, device=q.device)
        for head in range(heads):
            shared = head // (heads // k.shape[2])
            keys = k[:, :, shared].double()
            for top in range(0, seq, band):
                rows = slice(top, top + band)
                scores = q[:, rows, head].double() @ keys.mT / math.sqrt(head_dim)
                if problem.shape["causal"]:
                    scores.masked_fill_(places[rows, None] < places, -math.inf)
                yield head, shared, rows, scores

    def forward(self, problem: Problem, q: Tensor, k: Tensor, v: Tensor) -> tuple[Expected, Expected]:
        """`o` and `lse`, where scaled queries, scores and probabilities may each be rounded.

        Only probabilities may take an 8-bit type. Each rounding moves a term of `o`, that of a score in
        proportion to the score, and they add up as a random walk.
        Truncation's errors do not cancel: it shrinks all of `o`. `lse` moves by the scores' mean error.
        """
        import torch

        of_scores = max(min(problem.epsilon, 2**-7), 2**-17)
        o, variance = torch.empty((2, *q.shape), dtype=torch.float32, device=q.device)
        lse, spread = torch.empty((2, *self.lse(problem).shape), dtype=torch.float32, device=q.device)
        for head, shared, rows, scores in self.scores(problem, q, k):
            p, values = scores.softmax(-1), v[:, :, shared].double()
            o[:, rows, head], lse[:, head, 0, rows] = p @ values, scores.logsumexp(-1)
            p, sizes = p.float(), scores.float().abs_().nan_to_num_(posinf=0)
            spread[:, head, 0, rows] = 3 * p.norm(dim=-1) + (p * sizes).sum(-1)
            roundings = sizes.square_().add_(1).mul_(of_scores**2).add_(problem.epsilon**2)
            weights = p.square_().mul_(roundings)
            of_total = weights.sum(-1, keepdim=True) * o[:, rows, head].square()
            variance[:, rows, head] = weights @ values.square().float() + of_total
        allowed = variance.sqrt_().mul_(1.5).add_(o.abs(), alpha=of_scores)
        return Expected(o, allowed), Expected(lse, spread.mul_(of_scores))

    def reference(self, problem: Problem, q: Tensor, k: Tensor, v: Tensor) -> Sequence[Expected]:
        return self.forward(problem, q, k, v)[:1]

    def baseline(self, problem: Problem, runtime: object) -> Library:
        import torch
        from torch.nn.functional import scaled_dot_product_attention

        if problem.out_dtype != problem.dtype:
            raise Unsupported("PyTorch's attention gives its inputs' type only")
        grouped = problem.shape["heads"] != problem.shape["kv_heads"]

        def launch(q: Tensor, k: Tensor, v: Tensor, o: Tensor, causal: bool) -> Tensor:
            by_head = (tensor.transpose(1, 2) for tensor in (q, k, v))
            return scaled_dot_product_attention(*by_head, is_causal=causal, enable_gqa=grouped).transpose(
                1, 2
            )

        return Library("PyTorch attention", launch, torch.__version__)
