"""`flopwatch doctor --self-test`: checks the ROCm backend's assumptions on a GPU, and writes a report."""

import json
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from flopwatch.backends import get_backend
from flopwatch.backends.base import Check
from flopwatch.backends.rocm import topology
from flopwatch.backends.rocm.compiler import find_rocm_program
from flopwatch.backends.rocm.telemetry import AmdSmi
from flopwatch.core.errors import FlopwatchError
from flopwatch.core.paths import make_state_dir
from flopwatch.core.redact import redact
from flopwatch.measure.executor import Executor
from flopwatch.selftest.checks import GpuChecks

_OPENS = "the device opens, and has a compiler"


def self_test(device_index: int, progress: Callable[[Check], None]) -> tuple[list[Check], Path]:
    """Each assumption and whether it held, and the report's path. There is a report however little works."""
    backend, checks = get_backend("rocm"), []
    evidence: dict[str, object] = {
        "gpus": [asdict(gpu) for gpu in topology.gpus()],
        "masks": topology.masks(),
    }

    def note(check: Check) -> None:
        checks.append(check)
        progress(check)

    try:
        with Executor(backend, device_index) as executor:
            evidence |= {"device": executor.device.model_dump(), "environment": executor.environment}
            note(Check(_OPENS, True, f"{executor.device.name}, {backend.compiler().version}"))
            for check in GpuChecks(executor, evidence).all():
                note(check)
    except FlopwatchError as error:
        note(Check("the self-test runs to its end" if checks else _OPENS, False, error.message))
    for check in backend.checks():
        note(check)
    smi = AmdSmi(find_rocm_program("amd-smi"), None)
    evidence["amd-smi"] = {command: smi.ask(command)[:50_000] for command in ("version", "list", "metric")}
    path = make_state_dir() / f"self-test-{datetime.now(UTC):%Y%m%dT%H%M%S}.json"
    path.write_text(redact(json.dumps({"checks": [asdict(check) for check in checks], **evidence}, indent=2)))
    return checks, path
