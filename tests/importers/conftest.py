import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from flopwatch import importers
from flopwatch.core.records import Result, Run
from flopwatch.core.result_view import view_result

# Made-up numbers in each tool's own layout.
CASES = Path(__file__).parents[1] / "fixtures" / "imports"


def resaved(text, delimiter, *, decimal_commas=False, old=","):
    """A table as a spreadsheet saves it again."""
    saved = io.StringIO()
    for row in csv.reader(text.splitlines(), delimiter=old):
        cells = [re.sub(r"^( *\d+)\.(?=[\de+-]+$)", r"\1,", cell) if decimal_commas else cell for cell in row]
        csv.writer(saved, delimiter=delimiter).writerow(cells)
    return saved.getvalue()


@dataclass
class Read:
    views: list
    results: list
    runs: list
    rejected: list
    notes: list


@pytest.fixture
def read(tmp_path):
    """Reads a path, or content that it first saves, with the importers' options."""

    def read(content, name="results.csv", **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        rejected, notes = [], []
        options = importers.Options("demo", note=notes.append, **options)
        records = list(importers.read(path, options, lambda *why: rejected.append(why)))
        runs = {record.id: record for record in records if isinstance(record, Run)}
        results = [record for record in records if isinstance(record, Result)]
        views = [view_result(runs[r.run], r) for r in results]
        return Read(views, results, list(runs.values()), rejected, notes)

    return read
