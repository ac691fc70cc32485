"""Reads lists of shapes: tables with a column for each dimension, and logs of hipblaslt-bench commands."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flopwatch.core.errors import InputError
from flopwatch.core.formatting import format_shape, format_value
from flopwatch.core.records import Shape
from flopwatch.importers import cells
from flopwatch.importers.cells import BadValue
from flopwatch.importers.table_reader import TextTable, read_tables
from flopwatch.ops.base import Operation
from flopwatch.ops.gemm import Gemm
from flopwatch.ops.selection import complete_shape, distinct, parse_shape

_SYNONYMS = {
    "batch": ("b", "batch_count", "batch_size", "batchsize", "batches"),
    "bias": ("bias_vector", "has_bias", "use_bias"),
}
_TRUTH = dict.fromkeys(("true", "1", "1.0", "yes", "y"), True)
_TRUTH |= dict.fromkeys(("false", "0", "0.0", "no", "n"), False)
_BENCH = re.compile(r"hipblaslt-bench\s+(?=[-\\])")
_BENCH_SIZE = re.compile(r"(?<!\S)(?:-|--size|--(?=batch_count))([mnk]|batch_count)[\s=]+(\S+)")
_BENCH_TABLE = re.compile(r"transA,|(^|[\s,])[NTC],[NTC],")
_BARE = re.compile(r"\d+\s*[xX]\s*\d|\w+=\d+,")
_TOTAL = re.compile(r"(?i)(grand |sub)?total:?|sum|average|geomean")
# hipBLASLt is column-major, so its m is a row-major GEMM's N, and its n is M.
_FROM_COLUMN_MAJOR = {"m": "n", "n": "m", "k": "k", "batch_count": "batch"}


@dataclass
class ShapeList:
    """The `shapes`, what is wrong with each bad row, and the columns not read."""

    shapes: list[Shape] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def _places(titles: Sequence[str], operation: Operation) -> dict[str, int] | None:
    """The column of each dimension and option, or of whole shapes. None if a dimension has none."""
    places = {title.lower(): place for place, title in reversed(list(enumerate(titles)))}
    if "grouped_gemm" in places:  # The header of hipblaslt-bench's own output.
        places = {_FROM_COLUMN_MAJOR.get(title, title): place for title, place in places.items()}
    found = {}
    for name in (*operation.dimensions, *operation.defaults):
        if known := [title for title in (name.lower(), *_SYNONYMS.get(name, ())) if title in places]:
            found[name] = places[known[0]]
    if found.keys() >= set(operation.dimensions):
        return found
    options = {name: place for name, place in found.items() if name in operation.defaults}
    return {"shape": places["shape"]} | options if "shape" in places else None


def _shape(operation: Operation, row: Mapping[str, str]) -> Shape:
    given: Shape = {}
    for name, cell in row.items():
        default = operation.defaults.get(name)
        if name == "shape":
            given |= parse_shape(operation, cell) or cells.shape(cell)
        elif default is not None and not cell:
            continue
        elif isinstance(default, bool):
            if cell.lower() not in _TRUTH:
                raise BadValue(f"{name} is '{cell[:40]}', and should be true or false")
            given[name] = _TRUTH[cell.lower()]
        else:
            is_size = default is None or (name in operation.features and isinstance(default, int))
            given[name] = cells.size(cell, name) if is_size else cells.shape_value(cell)
    shape = complete_shape(operation, given)
    if shape is None or parse_shape(operation, format_shape(shape)) != shape:
        said = ", ".join(f"{name}={format_value(value)}" for name, value in given.items())
        raise BadValue(f"{said[:200]} is no shape of {operation.name}")
    return shape


def _bench_shape(arguments: str) -> Shape:
    row = {_FROM_COLUMN_MAJOR[name]: value for name, value in _BENCH_SIZE.findall(arguments)}
    if "--grouped_gemm" in (words := arguments.split()):
        raise BadValue("it is a grouped GEMM, which has no single shape")
    if not row.keys() >= set("mnk"):
        raise BadValue("the command does not give all of -m, -n and -k")
    return _shape(Gemm(), row | {"bias": str("--bias_vector" in words)})


class _Reader:
    def __init__(self, path: Path, operations: Sequence[Operation]) -> None:
        self.found = ShapeList()
        self._path, self._operations = path, operations
        self._line, self._command = 0, ""
        self._titles: list[str] = []

    def reject(self, line: int, why: object) -> None:
        self.found.problems.append(f"{self._path}, line {line}: {why}")

    def is_header(self, titles: list[str]) -> bool:
        return any(_places(titles, operation) for operation in self._operations)

    def take_command(self, text: str) -> bool:
        """Whether a line is no part of a table. A hipblaslt-bench command, or a bare shape, is read."""
        self._line += 1
        if not self._command and (text.lstrip().startswith("#") or not _BENCH.search(text)):
            is_message = "grouped_gemm" in self._titles and not _BENCH_TABLE.search(text)
            return is_message or self._take_bare_shape(text.strip())
        self._command += text.rstrip().removesuffix("\\") + " "
        if not text.rstrip().endswith("\\"):
            command, self._command = self._command, ""
            try:
                self.found.shapes.append(_bench_shape(command.partition("hipblaslt-bench")[2]))
            except BadValue as error:
                self.reject(self._line, error)
        return True

    def _take_bare_shape(self, text: str) -> bool:
        """A list with no header has a shape on each line, as `--shape` takes it."""
        if self._titles or not _BARE.match(text):
            return False
        if shapes := [shape for each in self._operations if (shape := parse_shape(each, text))]:
            self.found.shapes += shapes
        else:
            self.reject(self._line, f"'{text[:40]}' is no shape")
        return True

    def take_table(self, table: TextTable) -> None:
        self._titles = table.titles
        readers = [(op, places) for op in self._operations if (places := _places(table.titles, op))]
        used = {place for _, places in readers for place in places.values()}
        self.found.unread += [
            title for place, title in enumerate(table.titles) if title and place not in used
        ]
        for row in table.rows(self.reject, least=max(used) + 1):
            if _TOTAL.fullmatch(row[0]):
                continue
            shapes, errors = [], []
            for operation, places in readers:
                try:
                    shapes.append(_shape(operation, {name: row[place] for name, place in places.items()}))
                except BadValue as error:
                    errors.append(error)
            self.found.shapes += shapes
            if not shapes:
                self.reject(table.line, errors[0])


def read_shape_list(path: Path, operations: Sequence[Operation]) -> ShapeList:
    """The distinct shapes of any of `operations`. Raises `InputError` if the file has none."""
    reader = _Reader(path, operations)
    try:
        for table in read_tables(path, reader.is_header, reader.take_command):
            reader.take_table(table)
    except (InputError, OSError) as error:
        raise InputError(f"cannot read shapes from {path}: {error}", code="unknown_shape") from error
    found = reader.found
    if not found.shapes:
        headers = " or ".join(dict.fromkeys(",".join(operation.dimensions) for operation in operations))
        why = f"give it the header {headers} and rows under it, or hipblaslt-bench commands"
        raise InputError(f"{path} has no shapes: {(found.problems or [why])[0]}", code="unknown_shape")
    return ShapeList(distinct(found.shapes), found.problems, list(dict.fromkeys(found.unread)))
