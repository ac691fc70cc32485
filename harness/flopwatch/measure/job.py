"""What a worker is asked, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flopwatch.core.records import Baseline, Status
from flopwatch.measure.protocol import Protocol
from flopwatch.ops.base import Problem


@dataclass(frozen=True)
class Target:
    """A built variant, as a worker needs it."""

    name: str
    path: Path
    module: str
    entry: str
    keywords: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    search_path: tuple[Path, ...] = ()
    version: str | None = None


@dataclass(frozen=True)
class Job:
    """Check `subject`; with a protocol, time it too, against the library and then each rival.

    `operation` is the file that defines it, or None for GEMM. `library_alone` asks for the library to
    be timed by itself as well. A `screening` ranks candidates: it is checked once only, so its time is
    never stored as a result. With `shares_worker` it runs where the last such job ran.
    """

    subject: Target
    operation: Path | None
    problem: Problem
    protocol: Protocol | None
    rivals: tuple[Target, ...] = ()
    library: bool = True
    library_alone: bool = False
    screening: bool = False
    shares_worker: bool = False


@dataclass
class Measurement:
    """The fields of a `Result` that measuring fills in. An `ok` one has a reason only to warn."""

    status: Status
    reason: str | None = None
    time_s: float | None = None
    time_low_s: float | None = None
    time_high_s: float | None = None
    call_time_s: float | None = None
    samples_s: list[float] = field(default_factory=list)
    baselines: list[Baseline] = field(default_factory=list)
    error: float | None = None
    flags: list[str] = field(default_factory=list)
    telemetry: dict[str, float] = field(default_factory=dict)
