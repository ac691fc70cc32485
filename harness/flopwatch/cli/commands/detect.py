import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from flopwatch.cli.options import JsonOption
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.core.errors import InputError

_FORM = 'write [{"id": "a", "values": [1.0, 1.1], "higher_is_better": true}]'


def _read(path: Path) -> list[Any]:
    try:
        # Given bytes, the parser tells UTF-8 from UTF-16, with or without a byte-order mark.
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        document = json.loads(data)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}): {_FORM}") from error
    if not isinstance(document, list):
        raise InputError(f"{path} is not a list of series: {_FORM}")
    return document


def _number(value: object, where: str) -> float:
    if value is None:
        return math.nan
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or math.inf > abs(value) > sys.float_info.max
    ):
        raise InputError(f"{where} is {json.dumps(value)[:40]}: write a number, or null for a gap")
    return float(value)


def _series(path: Path) -> dict[str, tuple[list[float], bool]]:
    found = {}
    for number, entry in enumerate(_read(path), start=1):
        where = f"{path}: series {number}"
        if not isinstance(entry, dict) or type(entry.get("id")) not in (str, int):
            raise InputError(f"{where} has no 'id', as text or a whole number: {_FORM}")
        name, values, higher = str(entry["id"]), entry.get("values"), entry.get("higher_is_better", True)
        if name in found:
            raise InputError(f"{where} repeats the id '{name}': give each its own")
        if not isinstance(values, list):
            raise InputError(f"{where} ('{name}') has no list of 'values': {_FORM}")
        if not isinstance(higher, bool):
            raise InputError(f"{where} ('{name}'): 'higher_is_better' must be true or false")
        numbers = [_number(value, f"{where} ('{name}'): value {index}") for index, value in enumerate(values)]
        found[name] = numbers, higher
    return found


def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="JSON: a list of {id, values, higher_is_better}; - for stdin."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Find where series change level, from their values alone."""
    from flopwatch.analysis.regressions.change_points import detect

    changes = {name: detect(values, higher) for name, (values, higher) in _series(file).items()}
    if as_json:
        emit_json({"changes": changes})
        return
    rows = [[name, ", ".join(map(str, found))] for name, found in changes.items() if found]
    if rows:
        print_table(["series", "first points at a new level, counted from 0"], rows)
    say(f"{len(rows)} of {len(changes)} series change level.")
