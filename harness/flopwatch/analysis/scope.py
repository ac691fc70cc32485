"""The series that are analysed together."""

from dataclasses import dataclass

from flopwatch.core.records import Origin


@dataclass(frozen=True)
class Scope:
    """The series whose changes may share a finding."""

    project: str
    backend: str | None
    device: str | None
    protocol: str | None
    origin: Origin
