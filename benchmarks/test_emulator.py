"""What checking a rung in the emulator costs, beside what compiling it costs."""

import time

import pytest

from flopwatch.backends import get_backend
from flopwatch.backends.rocm.compiler import Hipcc
from flopwatch.build import build_all
from flopwatch.core.paths import bundled
from flopwatch.emulator.backend import Emulator
from flopwatch.measure.executor import Executor
from flopwatch.measure.plan import Case
from flopwatch.variants.discovery import discover


def timed(function, *arguments):
    started = time.perf_counter()
    answer = function(*arguments)
    return time.perf_counter() - started, answer


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_emulating_256_cubed_beside_compiling(report, monkeypatch, tmp_path, arch):
    """Emulating is the whole check: a new worker, the references, and every launch. No build is cached."""
    monkeypatch.setenv("ROCM_PATH", str(Hipcc.find().home))
    monkeypatch.setenv("FLOPWATCH_CACHE", str(tmp_path))

    def study():
        figures, emulator = {}, Emulator(arch)
        with Executor(emulator) as executor:
            for variant in discover(bundled("kernels") / "rocm").variants:
                case = Case.of(variant, dict.fromkeys("mnk", 256), emulator, executor.device)
                hipcc_s, _ = timed(build_all, [case.recipe], get_backend("rocm"))
                host_s, built = timed(build_all, [case.recipe], emulator)
                check_s, measurement = timed(executor.measure, case.job(built[case.recipe], None))
                assert measurement.status == "ok"
                figures[variant.name] = {
                    "check_s": round(check_s, 2),
                    "of_hipcc_build": round(check_s / hipcc_s, 2),
                    "of_emulator_build": round(check_s / host_s, 2),
                }
        return figures

    report(study)
