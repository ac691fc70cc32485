"""Records a run: writes its file, shows its progress, and stores it at the end, even after Ctrl-C."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from flopwatch.core.console import warn
from flopwatch.core.errors import FlopwatchError
from flopwatch.core.formatting import format_number, format_shape
from flopwatch.core.project import Project
from flopwatch.core.records import Build, Purpose, Record, Result, Run
from flopwatch.core.result_view import view_result
from flopwatch.measure.executor import Executor
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.recorder import Recorder, new_run
from flopwatch.workflows.destination import Destination


class _Progress:
    def __init__(self, run: Run, total: int | None) -> None:
        self._run, self._total, self._done = run, total, 0

    def __call__(self, record: Record) -> None:
        if isinstance(record, Build) and not record.cached and record.compiler:
            warn(f"built {record.variant} for {record.arch}: {record.reason or record.status}")
        elif isinstance(record, Result) and self._total is not None:
            self._done += 1
            view = view_result(self._run, record)
            outcome = f"{format_number(view.rate)} {view.unit}" if view.rate else record.status
            outcome += "".join(f", {format_number(b.ratio)} of {b.name}" for b in view.baselines if b.ratio)
            warn(f"[{self._done}/{self._total}] {record.variant} {format_shape(record.shape)}: {outcome}")


def device_run(
    project: Project, purpose: Purpose, executor: Executor, protocol: Protocol | None, **details: Any
) -> Run:
    """A new run on the executor's device. With no protocol, nothing is timed."""
    name = protocol.name if protocol else None
    return new_run(
        project, purpose, protocol=name, device=executor.device, environment=executor.environment, **details
    )


@contextmanager
def recording(run: Run, destinations: Sequence[Destination], total: int | None = None) -> Iterator[Recorder]:
    """Shows results as they come if their `total` is given. With no destination only the file is made."""
    recorder = Recorder(run, _Progress(run, total))
    try:
        with recorder:
            for destination in destinations:
                destination.outbox.add(recorder.path)
            yield recorder
    except KeyboardInterrupt:
        warn(f"interrupted: {len(recorder.results)} finished results are kept in {recorder.path}")
        for destination in destinations:
            if not destination.server:
                destination.flush()
        raise
    except FlopwatchError:
        # Such as a full disk. What was finished before it is stored all the same, and announced.
        for destination in destinations:
            with suppress(FlopwatchError):
                replace(destination, hold_s=0).flush()
        raise
    for destination in destinations:
        destination.flush()
