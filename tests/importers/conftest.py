from dataclasses import dataclass

import pytest

from flopwatch import importers
from flopwatch.core.records import Result, Run
from flopwatch.core.result_view import view_result


@dataclass
class Read:
    views: list
    results: list
    runs: list
    rejected: list


@pytest.fixture
def read(tmp_path):
    """Reads a path, or content that it first saves, with the importers' options."""

    def read(content, name="results.csv", **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        rejected = []
        records = list(
            importers.read(path, importers.Options("demo", **options), lambda *why: rejected.append(why))
        )
        runs = {record.id: record for record in records if isinstance(record, Run)}
        results = [record for record in records if isinstance(record, Result)]
        return Read([view_result(runs[r.run], r) for r in results], results, list(runs.values()), rejected)

    return read
