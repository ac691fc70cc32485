"""A command's answer, on standard output: text, tables or JSON."""

import json
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence

from flopwatch.core.console import one_line, plain


def emit_json(document: object) -> None:
    """Prints the command's one JSON document. It may hold pydantic models."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2), flush=True)


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Cells are text, never markup, and None is a dash. Columns named in `right` align right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(Text(column), justify="right" if column in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else plain(one_line(str(cell)))) for cell in row))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
    Console(width=width, highlight=False).print(table)


def answer(as_json: bool, document: object, text: str) -> None:
    emit_json(document) if as_json else say(text)
