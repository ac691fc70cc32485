import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from flopwatch.backends.cpu import processor
from tests.kernels.rungs import assert_exact, build, entry

PACKED = [name for name in ("avx2", "avx512") if name in processor.archs()]
PACKED += ["streamed"] if PACKED else []
RUNGS = ["naive", "blocked", *PACKED]


@pytest.fixture(scope="module")
def gemm():
    return {name: entry(*built) for name, built in build("cpu", processor.archs()[0], RUNGS).items()}


@pytest.mark.parametrize("rung", RUNGS)
@given(m=st.integers(1, 40), n=st.integers(1, 150), k=st.integers(1, 120))
@example(m=13, n=801, k=1100)  # several blocks along N and K, each with a ragged end
@example(m=24, n=37, k=8195)
def test_any_shape_is_exact_and_stays_inside_its_matrices(gemm, rung, m, n, k):
    assert_exact(gemm[rung], m, n, k)


@pytest.mark.parametrize("rung", PACKED)
@pytest.mark.parametrize("threads", [1, 3, 4, 6])
@pytest.mark.parametrize("shape", [(211, 333, 130), (1, 2000, 3100), (2000, 1, 3100), (2, 3, 1_000_001)])
def test_threads_cover_c_however_it_divides(gemm, rung, threads, shape):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)  # the kernels share PyTorch's OpenMP runtime
    try:
        assert_exact(gemm[rung], *shape)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"a": [[1.0]]}, TypeError, "a must be a torch tensor, not list"),
        ({"b": torch.ones(3, 4).double()}, TypeError, "b must be torch.float32, not torch.float64"),
        ({"c": torch.ones(6)}, ValueError, "c must have 2 dimensions, not 1"),
        ({"a": torch.ones(0, 4)}, ValueError, "a must have from 1 to"),
        ({"b": torch.ones(4, 3).T}, ValueError, "b must be dense and row-major"),
        ({"b": torch.ones(3, 5)}, ValueError, r"not a \(2, 4\), b \(3, 5\) and c \(2, 3\)"),
        ({"c": torch.ones(3, 2)}, ValueError, r"and c \(3, 2\)"),
        ({"a": torch.ones(2, 4, device="meta")}, ValueError, "a has no memory"),
    ],
)
def test_a_bad_operand_is_named(gemm, changed, error, message):
    operands = {"a": torch.ones(2, 4), "b": torch.ones(3, 4), "c": torch.ones(2, 3)} | changed
    with pytest.raises(error, match=message):
        gemm["naive"](*operands.values())
