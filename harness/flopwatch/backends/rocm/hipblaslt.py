"""Identifies the BLAS library that PyTorch calls: it can fall back from hipBLASLt to rocBLAS.

hipBLASLt can log each call, but reads that setting once for each process, and logging would slow the
timed calls. So a process of its own makes the call once, and the answer is remembered.
"""

import ctypes
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from flopwatch.backends.blaslt import BlasLt
from flopwatch.backends.programs import loaded_libraries
from flopwatch.backends.rocm.compiler import Hipcc
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import cache_dir
from flopwatch.ops.base import Problem

# In the warning with which PyTorch falls back after a failed call.
FALLBACK = "Will attempt to recover by calling"
# They change which kernel the library chooses.
SETTINGS = (
    "HIPBLASLT_TUNING_OVERRIDE_FILE",
    "HIPBLASLT_WORKSPACE_SIZE",
    "HIPBLASLT_TENSILE_LIBPATH",
    "TENSILE_SOLUTION_SELECTION_METHOD",
    "ROCBLAS_USE_HIPBLASLT",
)
UNPROVEN = "PyTorch BLAS (unproven)"
_LOG_BENCH = "32"
_PROBE_TIMEOUT_S = 60


def version() -> str | None:
    """The version of the copy that PyTorch has loaded, which need not be ROCm's."""
    for path in loaded_libraries("libhipblaslt")[:1]:
        library, handle, number = ctypes.CDLL(path), ctypes.c_void_p(), ctypes.c_int()
        if library.hipblasLtCreate(ctypes.byref(handle)) == 0:
            status = library.hipblasLtGetVersion(handle, ctypes.byref(number))
            library.hipblasLtDestroy(handle)
            if status == 0:
                return f"{number.value // 100000}.{number.value // 100 % 1000}.{number.value % 100}"
    return None


def vendor(loaded_version: str | None) -> BlasLt:
    """What the tuned baseline needs to call the library directly."""
    homes = [Path(os.environ.get("ROCM_PATH") or "/opt/rocm")]
    with suppress(EnvironmentFailure):
        homes.append(Hipcc.find().home)
    fix = "install hipblaslt-dev for PyTorch's major version of ROCm, and set ROCM_PATH to that ROCm"
    header, flags = "hipblaslt/hipblaslt-ext.hpp", ("-D__HIP_PLATFORM_AMD__",)
    return BlasLt("hipBLASLt", loaded_version, "libhipblaslt", header, tuple(homes), fix, flags)


def read_log(log: str, output: str) -> tuple[str, dict[str, str]]:
    """The library's name and details, from hipBLASLt's log of one call and what the process printed."""
    calls = re.findall(r"hipblaslt-bench .*", log)
    if FALLBACK in output:
        return "rocBLAS", {"fallback": "the call of hipBLASLt failed"}
    if not calls:
        return "rocBLAS", {"fallback": "PyTorch did not call hipBLASLt"}
    solution = re.search(r"--solution_index (-?\d+)", calls[-1])
    details = {"solution": solution[1]} if solution else {}
    return "hipBLASLt", details | {"command": " ".join(calls[-1].split())}


def identify(problem: Problem, index: int, setting: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The library's name and details for a problem. `setting`, the device and versions, keys the cache."""
    asked = json.dumps(asdict(problem), sort_keys=True)
    key = hashlib.sha256(json.dumps([asked, setting], sort_keys=True).encode())
    with suppress(OSError):
        key.update(Path(os.environ.get(SETTINGS[0], "")).read_bytes())
    path = cache_dir("baselines") / f"rocm-{key.hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return "hipBLASLt", json.loads(path.read_text())
    name, details = _probe(asked, index)
    # A fallback may be a passing fault, so it is looked into again each time.
    if name == "hipBLASLt":
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(details))
        draft.replace(path)
    return name, details


def _probe(problem: str, index: int) -> tuple[str, dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="flopwatch-hipblaslt-") as folder:
        log = Path(folder) / "calls.log"
        # A level would overrule the mask.
        environment = {name: value for name, value in os.environ.items() if name != "HIPBLASLT_LOG_LEVEL"}
        environment |= {"HIPBLASLT_LOG_MASK": _LOG_BENCH, "HIPBLASLT_LOG_FILE": str(log)}
        try:
            done = subprocess.run(
                [sys.executable, "-Wdefault", "-m", "flopwatch.backends.rocm.probe", str(index), problem],
                env=environment,
                capture_output=True,
                errors="replace",
                timeout=_PROBE_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return UNPROVEN, {"probe": f"no answer in {_PROBE_TIMEOUT_S} s"}
        if done.returncode != 0:
            return UNPROVEN, {"probe": done.stderr.strip().rpartition("\n")[2][:300]}
        return read_log(log.read_text(errors="replace") if log.exists() else "", done.stderr)
