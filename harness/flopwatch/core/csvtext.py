"""Documents as CSV that a spreadsheet opens without running any of it."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from flopwatch.core.console import plain
from flopwatch.core.formatting import format_shape

# A spreadsheet takes a cell that starts with one of these for a formula, in full width too.
_FORMULA = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = " | ".join(value)
    elif isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA) or value.startswith(("\t", "\r"))):
        value = "'" + value
    # A CSV is printed to terminals too.
    return plain(value.replace("\r\n", "\n")) if isinstance(value, str) else value


def _flat(row: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    cells: dict[str, object] = {}
    for name, value in row.items():
        if name == "shape" and isinstance(value, dict):
            value = format_shape(value)
        if isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{name}.")
        else:
            cells[prefix + name] = _cell(value)
    return cells


def to_csv(rows: Iterable[BaseModel | Mapping[str, Any]], columns: Sequence[str] = ()) -> str:
    """A nested object becomes columns such as `base.rate`. `columns` is the header if there are no rows."""
    flat = [_flat(row.model_dump(mode="json") if isinstance(row, BaseModel) else row) for row in rows]
    names = list(dict.fromkeys(name for row in flat for name in row)) or list(columns)
    nested = {name.rpartition(".")[0] for name in names}
    names = [name for name in names if name not in nested]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, names))
    writer.writerows([row.get(name) for name in names] for row in flat)
    return text.getvalue()
