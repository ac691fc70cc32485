"""C = A @ B.T with B as (N, K), or C = A @ B with B as (K, N). All row-major."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from flopwatch.ops import model_shapes
from flopwatch.ops.base import Library, Operation, Problem, Solutions, TensorSpec

if TYPE_CHECKING:
    from torch import Tensor

    from flopwatch.backends.runtime import Runtime

_REFERENCE_ELEMENTS = 1 << 25


def sizes(problem: Problem) -> tuple[int, int, int]:
    return problem.shape["m"], problem.shape["n"], problem.shape["k"]


class Gemm(Operation):
    name = "gemm"
    dimensions = ("m", "n", "k")
    suites = {
        "squares": [f"{n}x{n}x{n}" for n in (1024, 2048, 4096, 8192, 16384)],
        "llm": ["16384x1280x8192", "16384x8192x1024", "16384x8192x3584"],
        "small": [f"{n}x{n}x{n}" for n in (256, 512, 1024)],
        "models": model_shapes.SHAPES,
    }
    optional_suites = ("models",)

    def inputs(self, problem: Problem) -> list[TensorSpec]:
        m, n, k = sizes(problem)
        b = (k, n) if problem.layout == "kn" else (n, k)
        return [TensorSpec("a", (m, k), problem.dtype), TensorSpec("b", b, problem.dtype)]

    def outputs(self, problem: Problem) -> list[TensorSpec]:
        return [TensorSpec("c", sizes(problem)[:2], problem.out_dtype)]

    def flops(self, problem: Problem) -> float:
        return 2.0 * math.prod(sizes(problem))

    def reference(self, problem: Problem, *inputs: Tensor) -> list[Tensor]:
        """In fp64, a band of rows at a time, so that it needs little memory beside the operands."""
        import torch

        a, b = inputs
        m, n, k = sizes(problem)
        right = b.double() if problem.layout == "kn" else b.double().T
        c = torch.empty((m, n), dtype=torch.float32, device=a.device)
        band = max(1, _REFERENCE_ELEMENTS // max(n, k))
        for row in range(0, m, band):
            c[row : row + band] = a[row : row + band].double() @ right
        return [c]

    def tolerance(self, problem: Problem, reference: Tensor, runtime: Runtime) -> float:
        """What an honest accumulator can lose over K terms, as a share of a typical output, sqrt(K).

        Errors of rounding to nearest add up as a random walk. Matrix units truncate instead, once for
        each instruction, so theirs add up in line with K.
        """
        k = problem.shape["k"]
        share = 16 * 2.0**-24 * math.sqrt(k)
        if problem.dtype != "fp32":
            bits = runtime.accumulator_bits(problem.dtype)
            depth = 32 if problem.dtype == "fp8" else 16
            share += 4 * 2.0**-bits * (k / depth + 8)
        return share * math.sqrt(k)

    def exact_on_integers(self, problem: Problem) -> bool:
        # A short fp8 accumulator needs a tolerance that could hide a dropped K step.
        return problem.dtype == "fp8"

    def baseline(self, problem: Problem, runtime: Runtime) -> Library | None:
        return runtime.gemm(problem)

    def library_solutions(self, problem: Problem, runtime: Runtime) -> Solutions | None:
        return runtime.gemm_solutions(problem)
