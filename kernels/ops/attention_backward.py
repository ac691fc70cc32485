"""Attention backward: entry(q, k, v, o, do, lse, dq, dk, dv, causal=...).

The tensors are laid out as those of `attention_lse`, whose outputs `o` and `lse` are.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from flopwatch import Expected, Library, Problem, TensorSpec, Unsupported, stock_operation

if TYPE_CHECKING:
    from torch import Generator, Tensor

# A kernel may add to `dq` in its own type, with atomics, once for this many keys.
KEYS_FOR_EACH_ADD = 256


class AttentionBackward(stock_operation("attention")):
    def inputs(self, problem: Problem) -> list[TensorSpec]:
        o, do = (self.tensor(name, problem, "heads", problem.dtype) for name in ("o", "do"))
        return [*super().inputs(problem), o, replace(do, stretch=1 / problem.beyond_fp16), self.lse(problem)]

    def outputs(self, problem: Problem) -> list[TensorSpec]:
        heads = {"dq": "heads", "dk": "kv_heads", "dv": "kv_heads"}
        return [self.tensor(name, problem, count, problem.out_dtype) for name, count in heads.items()]

    def flops(self, problem: Problem) -> float:
        return 2.5 * super().flops(problem)

    def fill_inputs(self, problem: Problem, inputs: Mapping[str, Tensor], generator: Generator) -> None:
        for head, shared, rows, scores in self.scores(problem, inputs["q"], inputs["k"]):
            inputs["o"][:, rows, head] = scores.softmax(-1) @ inputs["v"][:, :, shared].double()
            inputs["lse"][:, head, 0, rows] = scores.logsumexp(-1)

    def reference(
        self, problem: Problem, q: Tensor, k: Tensor, v: Tensor, o: Tensor, do: Tensor, lse: Tensor
    ) -> list[Expected]:
        """Each gradient is a sum of terms whose factors may be rounded to the input type.

        Their errors add up as a random walk, so beside each sum goes the sum of its terms' squares.
        A gradient's own size would not do: with a causal mask, the first row of `dq` is 0.
        """
        import torch

        scale = 1 / math.sqrt(q.shape[-1])
        # Of each gradient: its value, and the variance of its error in units of the input type's epsilon.
        dq, dk, dv = (torch.zeros((2, *x.shape), dtype=torch.float32, device=x.device) for x in (q, k, v))
        for head, shared, rows, scores in self.scores(problem, q, k):
            queries, outputs, grads = (tensor[:, rows, head].double() for tensor in (q, o, do))
            keys, values = k[:, :, shared].double(), v[:, :, shared].double()
            p, dp, shares = scores.softmax(-1), grads @ values.mT, grads * outputs
            ds = p * (dp - shares.sum(-1, keepdim=True)) * scale
            dq[0, :, rows, head] = ds @ keys
            dk[0, :, :, shared] += ds.mT @ queries
            dv[0, :, :, shared] += p.mT @ grads
            # A rounded score moves its probability in proportion to the score.
            roundings = 2 + scores.float().square_().nan_to_num_(posinf=0)
            p_squared = p.float().square_()
            cancelling = dp.float().square_() + shares.square().sum(-1, keepdim=True).float()
            ds_variance = ds.float().square_() * roundings + p_squared * cancelling * scale**2
            p_variance = p_squared * roundings
            if problem.dtype == "fp16":  # Under its smallest normal number, the error stops shrinking.
                p_variance, ds_variance = (each + 2.0**-28 * (p > 0) for each in (p_variance, ds_variance))
            dq[1, :, rows, head] = ds_variance @ keys.square().float()
            dk[1, :, :, shared] += ds_variance.mT @ queries.square().float()
            dv[1, :, :, shared] += p_variance.mT @ grads.square().float()
        share, adds = max(2.5 * problem.epsilon, 2e-5), q.shape[1] / KEYS_FOR_EACH_ADD
        of_adds = problem.out_epsilon * math.sqrt(adds) * dq[0].square().mean(-1, keepdim=True).sqrt()
        return [
            Expected(value, variance.sqrt_().mul_(share).add_(more))
            for (value, variance), more in ((dq, 1.5 * of_adds), (dk, 0), (dv, 0))
        ]

    def baseline(self, problem: Problem, runtime: object) -> Library:
        import torch

        if problem.out_dtype != problem.dtype:
            raise Unsupported("PyTorch's attention gives its inputs' type only")
        aten, seq = torch.ops.aten, problem.shape["seq"]
        # Those of a forward pass's results that depend on no input: no lengths, and no dropout's seed.
        rest: list[object] = []

        def launch(*tensors: Tensor, causal: bool) -> list[Tensor]:
            q, k, v, o, do = (tensor.transpose(1, 2) for tensor in tensors[:5])
            given = (do, q, k, v, o, tensors[5].squeeze(2))
            if q.is_cpu:
                made = aten._scaled_dot_product_flash_attention_for_cpu_backward(*given, 0.0, causal)
            else:
                rest[:] = rest or aten._scaled_dot_product_flash_attention(q, k, v, is_causal=causal)[2:8]
                made = aten._scaled_dot_product_flash_attention_backward(
                    *given, *rest[:2], seq, seq, 0.0, causal, *rest[4:]
                )
            return [gradient.transpose(1, 2) for gradient in made]

        return Library("PyTorch flash attention", launch, torch.__version__)
