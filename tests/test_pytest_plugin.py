import json
import sqlite3

import pytest

from tests.support.variants import write_variant

TESTS = """
import os, time, torch

def gemm(a, b, c):
    time.sleep(float(os.environ.get("DELAY", 0)))
    torch.mm(a, b.T, out=c)

def test_function(kernel_benchmark):
    result = kernel_benchmark(gemm, (16, 24, 32), name="mine")
    assert result.ratio, result.reason

def test_variant(kernel_benchmark):
    kernel_benchmark("plain", "16")

def test_wrong(kernel_benchmark):
    kernel_benchmark(lambda a, b, c: c.zero_(), "16")

def test_unsupported(kernel_benchmark):
    kernel_benchmark(gemm, "16", dtype="mxfp8")

def test_misspelt(kernel_benchmark):
    kernel_benchmark(gemm, "16", dtype="fp23")
"""


@pytest.fixture(autouse=True)
def _outside_xdist(monkeypatch):
    """pytest-benchmark turns itself off where it sees this."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


def run(pytester, *arguments):
    return pytester.runpytest_subprocess("--flopwatch-backend=cpu", "-p", "no:schemathesis", *arguments)


def test_kernels_are_checked_reported_stored_and_compared(pytester, monkeypatch):
    pytester.makepyfile(TESTS)
    write_variant(pytester.path, "plain")
    outcome = run(pytester, "--benchmark-json=out.json", "--benchmark-save=first", "--flopwatch-store")
    outcome.assert_outcomes(passed=2, failed=2, skipped=1)
    outcome.stdout.fnmatch_lines(
        ["*test_wrong is wrong: 256 of 256 elements*", "*unknown dtype 'fp23'*", "*benchmark: 2 tests*"]
    )

    first = json.loads((pytester.path / "out.json").read_text())["benchmarks"][0]
    info = first["extra_info"]
    assert (info["shape"], info["protocol"]) == ({"m": 16, "n": 24, "k": 32}, "paired/hot/normal/v1")
    assert first["stats"]["min"] <= 2 * 16 * 24 * 32 / info["tflops"] / 1e12 <= first["stats"]["max"]
    assert info["ratio_low"] <= info["ratio"] <= info["ratio_high"]
    with sqlite3.connect(pytester.path / ".flopwatch/flopwatch.db") as database:
        statuses = sorted(status for (status,) in database.execute("select status from results"))
    assert statuses == ["ok", "ok", "unsupported", "wrong"]

    monkeypatch.setenv("DELAY", "0.05")
    slower = run(pytester, "-k", "function", "--benchmark-compare", "--benchmark-compare-fail=min:90%")
    assert slower.ret != 0
    slower.stderr.fnmatch_lines(["*Performance has regressed*"])


def test_with_benchmarks_disabled_it_only_checks(pytester):
    pytester.makepyfile(TESTS)
    write_variant(pytester.path, "plain")
    run(pytester, "-k", "variant or wrong", "--benchmark-disable").assert_outcomes(passed=1, failed=1)
