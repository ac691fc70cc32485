import random

import pytest
import torch

from tests.kernels.rungs import KERNELS, assert_exact, build, entry

COMPILED = sorted(source.parent.name for source in KERNELS.glob("cuda/*/kernel.cu"))

# Between them they reach ragged edges, a K shorter than the pipeline, split K, and a last round
# that is shared, with and without owners.
SHAPES = [
    (1, 8, 16),
    (13, 2888, 2064),
    (136, 72, 4096),
    (1000, 1032, 528),
    (1400, 1400, 80),
    (1536, 1536, 256),
    (4100, 4360, 144),
    (9000, 1280, 320),
    (2816, 2296, 16384),
    (500, 504, 32016),
]


def built(rung):
    """One rung at a time, so that test workers divide the builds and share them through the cache."""
    return build("cuda", "sm_90", [rung])[rung]


@pytest.fixture
def gemm(rung):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    return entry(*built(rung))


@pytest.mark.parametrize("rung", COMPILED)
def test_it_compiles_with_everything_in_registers(rung):
    _, artifact = built(rung)
    assert artifact.status == "ok", artifact.log
    assert {(kernel.spills, kernel.scratch_bytes) for kernel in artifact.kernels} == {(0, 0)}
    # ptxas says this when it serialises wgmma or ignores setmaxnreg, and builds a slow kernel.
    assert "Performance Loss" not in artifact.log


def test_the_triton_rung_builds_and_loads():
    assert callable(entry(*built("triton")))


def test_a_second_build_compiles_nothing():
    built("naive")
    assert built("naive")[1].cached


@pytest.mark.parametrize("rung", ["naive", "hopper"])
def test_a_host_tensor_is_refused_before_any_launch(rung):
    a = torch.ones(8, 8, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="a must be on a GPU"):
        entry(*built(rung))(a, a, a.clone())


@pytest.mark.gpu
@pytest.mark.parametrize("rung", [*COMPILED, "triton"])
def test_ragged_shapes_are_exact_and_stay_inside_their_matrices(gemm, rung):
    dtype = torch.float8_e4m3fn if rung == "hopper-fp8" else torch.bfloat16
    for shape in SHAPES:
        assert_exact(gemm, *shape, dtype, torch.bfloat16, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["hopper"])
def test_the_top_rung_is_exact_at_any_sizes(gemm):
    """Sizes are spread evenly in their logarithms, which reaches each kernel and most of its tiles."""
    rng = random.Random(0)
    for _ in range(1000):
        sizes = [round(2 ** rng.uniform(0, 13.5)) for _ in "mnk"]
        units = rng.choice([(1, 1, 1), (1, 8, 8), (256, 64, 64)])
        shape = [-(-size // unit) * unit for size, unit in zip(sizes, units, strict=True)]
        assert_exact(gemm, *shape, torch.bfloat16, torch.bfloat16, "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["hopper"])
@pytest.mark.parametrize("shifted", ["a", "b", "c"])
def test_the_top_rung_takes_matrices_at_any_address(gemm, shifted):
    def matrix(name):
        values = torch.randint(-3, 4, (2048**2 + 1,), device="cuda").bfloat16()
        return (values[1:] if name == shifted else values[:-1]).view(2048, 2048)

    a, b, c = map(matrix, "abc")
    gemm(a, b, c)
    assert torch.equal(c, (a.double() @ b.double().T).bfloat16())


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["stream-k"])
@pytest.mark.parametrize("size", [1536, 512], ids=["owners", "no owners"])
def test_stream_k_keeps_launches_apart_on_two_streams_and_in_a_replayed_graph(gemm, size):
    a, b = (torch.randint(-3, 4, (2, size, 8192), device="cuda").bfloat16() for _ in "ab")
    c = torch.empty(2, size, size, dtype=torch.bfloat16, device="cuda")
    graph, streams = torch.cuda.CUDAGraph(), [torch.cuda.Stream(), torch.cuda.Stream()]
    torch.cuda.synchronize()
    for turn in [0, 1] * 20:
        with torch.cuda.stream(streams[turn]):
            gemm(a[turn], b[turn], c[turn])
    torch.cuda.synchronize()
    assert torch.equal(c, (a.double() @ b.double().mT).bfloat16())
    with torch.cuda.graph(graph):
        gemm(a[0], b[0], c[0])
    for _ in range(3):
        a.copy_(torch.randint_like(a, -3, 4))
        graph.replay()
        assert torch.equal(c[0], (a[0].double() @ b[0].double().T).bfloat16())


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["hopper"])
@pytest.mark.parametrize(("rows", "size"), [(16, 2048), (1024, 1024), (4096, 4096)])
def test_a_launch_sees_the_output_of_the_last_on_the_callers_stream(gemm, rows, size):
    """A launch may start before the last has ended, so each here reads what the last wrote."""
    with torch.cuda.stream(torch.cuda.Stream()):
        shift = torch.eye(size, dtype=torch.bfloat16, device="cuda").roll(1, 0)
        start = torch.randn_like(shift[:rows])
        x, y = start.clone(), torch.empty_like(start)
        torch.cuda._sleep(20_000_000)  # so that the launches queue up
        for _ in range(100):
            gemm(x, shift, y)
            x, y = y, x
        assert torch.equal(x, start.roll(100, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("rung", ["tensor-core", "overlapped"])
def test_rows_that_do_not_start_on_16_bytes_are_refused(gemm):
    values = torch.ones(65, dtype=torch.bfloat16, device="cuda")
    c = values[:64].view(8, 8).clone()
    with pytest.raises(ValueError, match="multiples of 1x8x8, not 8x8x4"):
        gemm(values[:32].view(8, 4), values[:32].view(8, 4), c)
    with pytest.raises(ValueError, match="multiple of 16 bytes"):
        gemm(values[1:].view(8, 8), values[:64].view(8, 8), c)
