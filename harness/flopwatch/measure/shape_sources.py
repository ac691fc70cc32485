"""Turns the suites of flopwatch.toml, and files of shapes, into the shapes that they name."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.formatting import format_value
from flopwatch.core.project import Settings
from flopwatch.core.records import Shape
from flopwatch.ops import find_operation
from flopwatch.ops.base import Operation
from flopwatch.ops.selection import require_known, select_shapes

_SHOWN_PROBLEMS = 20


def list_shapes(
    asked: Sequence[str], operations: Sequence[Operation], settings: Settings, problems: list[str] | None
) -> dict[str, list[Shape]]:
    """By operation, the shapes `asked` for, or else those of the settings. Bad rows go to `problems`.

    What is asked for must have a shape of some operation. The settings may be meant for others.
    """
    # A file of GEMM shapes is no fault where only other operations are selected.
    readers = tuple(dict.fromkeys([*operations, find_operation("gemm")]))
    texts: list[str] = []
    for text in asked or settings.shapes:
        members = settings.suites.get(text, text)
        folder = Path() if asked and text not in settings.suites else settings.root
        named: list[str] = []
        for member in [members] if isinstance(members, str) else members:
            path = _file(member, folder, operations)
            shapes, bad_rows = _read(path, path.stat().st_mtime_ns, readers) if path else ([member], [])
            if asked and not path and (text == member or not re.search(r"\d[x,]|=", member)):
                require_known([member], operations, settings.suites)
            if problems is not None:
                problems += bad_rows
            named += shapes
        if asked and not any(select_shapes(each, [shape]) for shape in named for each in operations):
            names = " or ".join(operation.name for operation in operations)
            raise InputError(f"'{text}' has no shape of {names}: select other variants", code="unknown_shape")
        texts += named
    return {operation.name: select_shapes(operation, texts) for operation in operations}


def _file(text: str, folder: Path, operations: Sequence[Operation]) -> Path | None:
    """The file that `text` names, unless it is a shape or a suite."""
    if any(select_shapes(operation, [text]) for operation in operations):
        return None
    path = folder / os.path.expanduser(text)  # noqa: PTH111
    if text and os.path.exists(path):  # noqa: PTH110
        return path
    if "/" in text or path.suffix[1:].isalpha():
        raise InputError(f"there is no file of shapes {path}: check its path", code="unknown_shape")
    return None


@cache
def _read(path: Path, changed_ns: int, operations: tuple[Operation, ...]) -> tuple[list[str], list[str]]:
    """Cached, so that a command which plans several sweeps warns once."""
    from flopwatch.importers.shape_lists import read_shape_list

    found = read_shape_list(path, operations)
    problems = found.problems[:_SHOWN_PROBLEMS]
    if more := len(found.problems) - len(problems):
        problems.append(f"{path} has {more} more bad rows")
    for problem in problems:
        warn(f"error: {problem}")
    if found.unread:
        unread = ", ".join(found.unread)[:300]
        warn(f"{path.name}: columns that are not read: {unread}. Types and layouts are each variant's own")
    # By name, so that another operation with as many dimensions does not take them.
    named = [",".join(f"{key}={format_value(value)}" for key, value in each.items()) for each in found.shapes]
    return named, problems
