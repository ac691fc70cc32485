"""Records a run for a command: shows its progress, and stores it at the end, even after Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager

from flopwatch.cli.database import connect, mark_pending
from flopwatch.cli.tables import format_rate
from flopwatch.core.console import warn
from flopwatch.core.formatting import format_number, format_shape
from flopwatch.core.records import Build, Record, Result, Run
from flopwatch.core.result_view import view_result
from flopwatch.measure.recorder import Recorder


class _Progress:
    def __init__(self, run: Run, total: int | None) -> None:
        self._run, self._total, self._done = run, total, 0

    def __call__(self, record: Record) -> None:
        if isinstance(record, Build) and not record.cached and record.compiler:
            warn(f"built {record.variant} for {record.arch}: {record.reason or record.status}")
        elif isinstance(record, Result) and self._total is not None:
            self._done += 1
            view = view_result(self._run, record)
            outcome = format_rate(view) or record.status
            if view.ratio:
                outcome += f", {format_number(view.ratio)} of {view.baseline}"
            warn(f"[{self._done}/{self._total}] {record.variant} {format_shape(record.shape)}: {outcome}")


@contextmanager
def recording(
    run: Run, db: str | None, total: int | None = None, *, store: bool = True, server: str | None = None
) -> Iterator[Recorder]:
    """Shows results as they come if their `total` is given. With `store` off it makes only the run file.

    With a `server`, the file is marked as waiting for it.
    """
    recorder = Recorder(run, _Progress(run, total))
    try:
        with recorder:
            if store:
                mark_pending(recorder.path, db)
            if server:
                from flopwatch.fleet import outbox

                outbox.mark(recorder.path, server)
            yield recorder
    except KeyboardInterrupt:
        warn(f"interrupted: {len(recorder.results)} finished results are kept in {recorder.path}")
        if store:
            catch_up(db)
        raise
    if store:
        catch_up(db)


def catch_up(db: str | None) -> None:
    """Stores the run files that are waiting. Before a run, it also shows early that the database works."""
    with connect(db):
        pass
