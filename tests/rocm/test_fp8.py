"""fp8 tolerances and the self-test's probe, against a model of a matrix unit that drops low bits."""

import pytest
import torch

from flopwatch.backends.rocm.runtime import RocmRuntime
from flopwatch.ops.gemm import Gemm, Problem
from flopwatch.selftest.fp8_precision import fraction_bits


def matrix_unit(a, b, bits, depth=128, cut=torch.trunc):
    """Each instruction aligns `depth` products to their largest, and keeps so many bits below it."""
    products = (a.float()[:, None] * b.float()).view(len(a), len(b), -1, depth)
    step = torch.exp2(torch.frexp(products.abs().amax(-1, keepdim=True)).exponent - 1.0 - bits)
    return (cut(products / step) * step).double().sum((-1, -2))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e4m3fnuz])
@pytest.mark.parametrize(("bits", "found"), [(10, 10), (13, 13), (24, 23)])
def test_the_probe_finds_the_bits_that_are_kept(dtype, bits, found):
    assert fraction_bits(lambda a, b, c: c.copy_(matrix_unit(a, b, bits, 32)), dtype, "cpu") == found


@pytest.mark.parametrize("cut", [torch.trunc, torch.floor])
@pytest.mark.parametrize("k", [128, 4096])
def test_gfx950s_tolerance_passes_its_own_sums_and_no_much_coarser_ones(k, cut):
    a, b = torch.randn(2, 32, k, generator=torch.Generator().manual_seed(0)).to(torch.float8_e4m3fn)
    reference = a.double() @ b.double().T

    def passes(arch, bits):
        runtime = object.__new__(RocmRuntime)
        runtime._arch = arch
        tolerance = Gemm().tolerance(Problem({"k": k}, "fp8", "fp32", "nk"), reference, runtime)
        return (matrix_unit(a, b, bits, cut=cut) - reference).abs().max() < tolerance

    assert passes("gfx950", 13) and not passes("gfx950", 6) and not passes("gfx942", 13)
