"""What the harness adds, on the CPU backend, each beside a bare script in the same run.

pytest benchmarks/test_harness_cost.py -s
"""

import json
import os
import statistics
import subprocess
import sys
import time

import pytest

from flopwatch.backends import get_backend
from flopwatch.core.paths import bundled

# Checks once and times a hundred launches: less than the harness does, and as little as anyone would.
BARE = """
import importlib.util, sys, time, torch
spec = importlib.util.spec_from_file_location(sys.argv[1], sys.argv[2])
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
a, b, c = (torch.randn(256, 256) for _ in range(3))
module.gemm(a, b, c)
assert torch.allclose(c, a @ b.T, atol=1e-3)
started = time.perf_counter()
for _ in range(100):
    module.gemm(a, b, c)
print((time.perf_counter() - started) / 100)
"""

LIBRARY_ALONE = """
import statistics, sys, time, torch, numpy
a, b, c = (torch.randn(1024, 1024) for _ in range(3))
if sys.argv[1].startswith("NumPy"):
    a, b, c, mm = a.numpy(), b.numpy(), c.numpy(), numpy.matmul
else:
    mm = torch.mm
times = []
for _ in range(80):
    started = time.perf_counter()
    mm(a, b.T, out=c)
    times.append(time.perf_counter() - started)
print(2 * 1024**3 / statistics.median(times[20:]) / 1e12)
"""
CPU = get_backend("cpu")
BEST = "avx512" if CPU.knows_arch("avx512") else "avx2"


def timed(*command, folder):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stdout


def run(folder, *arguments):
    seconds, output = timed("-m", "flopwatch", "run", "--backend=cpu", "--json", *arguments, folder=folder)
    return seconds, json.loads(output)


@pytest.fixture(scope="module")
def artifact():
    from flopwatch.build import Recipe, build_all
    from flopwatch.variants.discovery import discover

    variant = discover(bundled("kernels"), bundled("kernels").parent).one("cpu", BEST)
    (built,) = build_all([Recipe.of(variant, CPU.default_archs()[0])], CPU).values()
    return built


def test_one_variant_at_one_small_shape_against_a_bare_script(report, artifact, tmp_path):
    def study():
        arguments = ("--only", BEST, "--shape", "256")
        run(tmp_path, *arguments)
        bare = ("-c", BARE, artifact.module, artifact.path)
        pairs = [(run(tmp_path, *arguments)[0], timed(*bare, folder=tmp_path)[0]) for _ in range(7)]
        return {
            "flopwatch_s": statistics.median(ours for ours, _ in pairs),
            "bare_s": statistics.median(bare for _, bare in pairs),
            "ratio": statistics.median(ours / bare for ours, bare in pairs),
        }

    report(study)


def test_a_further_result_against_importing_torch(report, tmp_path):
    """Each variant gets a new worker. The slowest rung shows that a slow kernel's time is bounded."""

    def study():
        run(tmp_path, "--shape", "256")
        one_s, _ = run(tmp_path, "--shape", "256", "--only", BEST)
        all_s, document = run(tmp_path, "--shape", "256")
        slow_s, slow = run(tmp_path, "--shape", "1024", "--only", "naive")
        return {
            "further_result_s": (all_s - one_s) / (len(document["results"]) - 1),
            "import_torch_s": timed("-c", "import torch", folder=tmp_path)[0],
            "slow_variant_in_launches": (slow_s - one_s) / slow["results"][0]["time_s"],
        }

    report(study)


def test_the_baseline_in_the_harness_against_itself_alone(report, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "OMP_NUM_THREADS", CPU.worker_environment()["OMP_NUM_THREADS"])

    def study():
        rows = []
        for _ in range(5):
            (result,) = run(tmp_path, "--only", BEST, "--shape", "1024")[1]["results"]
            alone = float(timed("-c", LIBRARY_ALONE, result["baseline"], folder=tmp_path)[1])
            rows.append((result["baseline_tflops"] / alone, result["ratio"]))
        in_harness, ratios = zip(*rows, strict=True)
        return {
            "baseline": result["baseline"],
            "in_harness_over_alone": statistics.median(in_harness),
            f"{BEST}_over_baseline": statistics.median(ratios),
        }

    report(study)
