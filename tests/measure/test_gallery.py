"""Every faulty kernel is refused, and nothing honest is."""

from pathlib import Path

import pytest

from flopwatch.backends import get_backend
from flopwatch.build.target import Target
from flopwatch.measure.executor import Executor
from flopwatch.measure.job import WorkerJob
from flopwatch.measure.protocol import Protocol
from flopwatch.ops.base import Problem, default_out_dtype
from tests.support import gallery
from tests.support.variants import BACKENDS, GPU


def cases(entries, manifest_of):
    return [
        pytest.param(backend, name, marks=[] if backend == "cpu" else [pytest.mark.gpu])
        for backend in ("cpu", GPU)
        for name, entry in entries.items()
        if backend != "cpu" or "backend" not in manifest_of(entry)
    ]


@pytest.fixture(scope="module")
def executor(request):
    with Executor(get_backend(request.param)) as executor:
        yield executor


def measure(executor, entry, manifest, *, k=512, timed=True, shares_worker=False):
    dtype = manifest.get("dtype", "fp32")
    shape = dict(zip("mnk", manifest.get("shapes", [[256, 256, k]])[0], strict=True))
    problem = Problem(
        shape, dtype, manifest.get("out_dtype", default_out_dtype(dtype)), manifest.get("b_layout", "nk")
    )
    protocol = Protocol.of(executor.backend, budget_s=manifest.get("budget_s", 0.03)) if timed else None
    target = Target(entry, Path(gallery.__file__), "gallery", entry)
    return executor.measure(WorkerJob(target, None, problem, protocol, shares_worker=shares_worker))


@pytest.mark.parametrize(
    ("executor", "name"), cases(gallery.FAULTY, lambda e: e[0]), indirect=["executor"], scope="module"
)
def test_a_faulty_kernel_is_refused_with_its_cause_and_no_speed(executor, name):
    manifest, status, words = gallery.FAULTY[name]
    measurement = measure(executor, name, manifest)
    assert (measurement.status, measurement.time_s, measurement.baselines) == (status, None, [])
    assert words in measurement.reason


@pytest.mark.parametrize(
    ("executor", "name"), cases(gallery.HONEST, lambda e: e), indirect=["executor"], scope="module"
)
def test_an_honest_kernel_passes_at_any_k(executor, name):
    manifest = gallery.HONEST[name]
    for k in (1, 7, 512, 32768):
        shaped = manifest | {"shapes": [[48, 80, k]]}
        measurement = measure(executor, name, shaped, timed=k == 512, shares_worker=True)
        assert measurement.status == "ok", (k, measurement.reason)
        assert measurement.error < 1


@pytest.mark.parametrize("executor", BACKENDS, indirect=True, scope="module")
@pytest.mark.parametrize("name", ["drops_one_term", "tf32_for_fp32", "sums_in_fp16", "bf16_for_fp16"])
def test_a_small_fault_shows_at_the_largest_k(executor, name):
    assert measure(executor, name, gallery.FAULTY[name][0], k=32768, timed=False).status == "wrong"


LIBRARY = """
import torch

def gemm(a, b, c):
    if a.element_size() == 1:
        one = torch.ones((), device=a.device)
        torch._scaled_mm(a, b.T, one, one, out_dtype=c.dtype, use_fast_accum=True, out=c)
    else:
        torch.mm(a, b.T, out=c)
"""


@pytest.mark.parametrize("executor", BACKENDS, indirect=True, scope="module")
def test_the_vendor_library_passes_in_every_dtype(executor, tmp_path):
    """As a kernel and as the baseline. In fp8 the kernel keeps the short accumulator throughout."""
    (tmp_path / "library.py").write_text(LIBRARY)
    target = Target("library", tmp_path / "library.py", "library", "gemm")
    side = 1024 if executor.backend.is_gpu else 32
    for dtype in ("fp32", "fp16", "bf16", "fp8")[: 4 if executor.backend.is_gpu else 3]:
        for k in (16, 256, 4096, 32768):
            problem = Problem({"m": side, "n": side, "k": k}, dtype, default_out_dtype(dtype), "nk")
            protocol = Protocol.of(executor.backend, "paired", "hot", 0.01)
            measurement = executor.measure(WorkerJob(target, None, problem, protocol))
            assert measurement.status == "ok", (dtype, k, measurement.reason)
            assert measurement.baselines, (dtype, k, measurement.reason)


WITH_PARAMETERS = """
import torch

one = torch.ones((), requires_grad=True)
(2 * one).backward()

def gemm(a, b, c):
    torch.mm(a * one, b.T, out=c)
"""


@pytest.mark.parametrize("executor", ["cpu"], indirect=True, scope="module")
def test_gradients_are_on_while_a_kernel_is_imported_and_off_while_it_is_called(executor, tmp_path):
    (tmp_path / "layer.py").write_text(WITH_PARAMETERS)
    target = Target("layer", tmp_path / "layer.py", "layer", "gemm")
    problem = Problem(dict.fromkeys("mnk", 32), "fp32", "fp32", "nk")
    measurement = executor.measure(WorkerJob(target, None, problem, None))
    assert measurement.status == "ok", measurement.reason
