"""The top stock rungs against their libraries' fastest solutions, through the `kernel_benchmark` fixture.

pytest benchmarks/test_ladder.py --flopwatch-protocol sustained
"""

import pytest

from flopwatch.backends import get_backend
from flopwatch.ops.gemm import Gemm

GPU_SHAPES = [shape for suite in ("squares", "llm", "models") for shape in Gemm.suites[suite]]
TOP = {
    "cpu": (["avx2", "avx512", "streamed"], ["256", "512", "1024", "2048", "8x4096x4096"]),
    "cuda": (["hopper", "hopper-fp8"], GPU_SHAPES),
    "rocm": (["pingpong", "adaptive"], GPU_SHAPES),
}


def pytest_generate_tests(metafunc):
    variants, shapes = TOP[get_backend(metafunc.config.getoption("flopwatch_backend")).name]
    metafunc.parametrize("variant", variants)
    metafunc.parametrize(
        "shape", [pytest.param(shape, marks=pytest.mark.benchmark(group=shape)) for shape in shapes]
    )


def test_rung(kernel_benchmark, variant, shape):
    assert kernel_benchmark(variant, shape).best_ratio
