"""Stores counters that were collected by hand, and other files, on a result."""

from collections.abc import Sequence
from pathlib import Path

from flopwatch.core.records import Attachment, Profile
from flopwatch.counters.attachments import attach_path
from flopwatch.importers.profilers.attach import to_profile
from flopwatch.importers.profilers.summary import CounterSummary
from flopwatch.workflows.destination import Destination


def store_counters(
    db: str | None,
    result: str,
    summary: CounterSummary | None,
    baseline: str | None,
    attachments: Sequence[Path],
    *,
    filtered: bool,
    replacing: bool = False,
) -> list[Profile | Attachment]:
    """The records that were stored. `filtered` says that the user has chosen the summary's kernels.

    With `replacing`, the counters that were stored earlier for the same variant or baseline are deleted.
    """
    from flopwatch.store.queries.imported import delete_other_profiles

    with Destination(db).open_local() as service:
        detail = service.result(result)
        records: list[Profile | Attachment] = []
        records += [to_profile(summary, detail, baseline, filtered=filtered)] if summary else []
        records += [attach_path(result, path) for path in attachments]
        service.store.add(records)
        if replacing and isinstance(records[0], Profile):
            with service.store.write() as connection:
                delete_other_profiles(connection, records[0])
    return records
