import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flopwatch.cli.options import DbOption, JsonOption
from flopwatch.cli.output import emit_json, say
from flopwatch.core import runfile
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.git import Repository
from flopwatch.core.records import Commit
from flopwatch.workflows.destination import open_database

if TYPE_CHECKING:
    from flopwatch.store import Store

_MOST_REJECTIONS = 10_000


def _text(name: str, help: str) -> Any:
    return typer.Option(metavar=name, help=help, rich_help_panel="What a file lacks")


def _files(paths: list[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            inside = runfile.find(path)
            if not inside:
                raise InputError(f"{path} is a folder with no run files: name the files to import")
            found += inside
        elif path.exists() or str(path) == "-":
            found.append(path)
        else:
            raise InputError(f"{path} does not exist: check the path")
    return found


@contextmanager
def _spooled(path: Path) -> Iterator[Path]:
    """A pipe's content as a file, since an importer reads it more than once."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "a pipe"
        with (
            nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as pipe,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(pipe, file)
        yield copy


def _find_commit(store: "Store", repository: Repository | None, project: str, name: str) -> Commit:
    """What the checkout knows of a commit, else the full SHA that the database has for a prefix."""
    from flopwatch.store.queries.commits import with_prefix

    if repository and (sha := repository.resolve(name)):
        return repository.ancestry(sha, 1)[0]
    if len(name) < 40:
        with store.read() as connection:
            known = with_prefix(connection, name, project)
        if len(known) > 1:
            raise InputError(f"the commit '{name}' is ambiguous: {', '.join(each.sha for each in known)}")
        name = known[0].sha if known else name
    return Commit(sha=name.lower())


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, or folders of run files.")],
    project: Annotated[str | None, _text("NAME", "Default: this folder's project.")] = None,
    commit: Annotated[str | None, _text("REV", "A SHA, or any revision of this checkout.")] = None,
    date: Annotated[str | None, _text("DATE", "The commit's date, as in 2025-07-31.")] = None,
    branch: Annotated[str | None, _text("NAME", "Default: the main branch.")] = None,
    device: Annotated[str | None, _text("NAME", "Such as MI325X.")] = None,
    variant: Annotated[str | None, _text("NAME", "The kernel's name.")] = None,
    op: Annotated[str | None, _text("OP", "Such as gemm or attention.")] = None,
    dtype: Annotated[str | None, _text("DTYPE", "Such as bf16.")] = None,
    shape: Annotated[str | None, _text("MxNxK", "Or name=value,...")] = None,
    baseline: Annotated[
        str | None, _text("NAME", "The baseline's name, or which of several is the main one.")
    ] = None,
    forge_url: Annotated[str | None, _text("URL", "The repository's page, for links to commits.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="If 1,234 is ambiguous.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="If 01/02/2025 is ambiguous.")
    ] = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store run files, tables, and the results of other benchmark tools."""
    from flopwatch import importers
    from flopwatch.core.project import Project
    from flopwatch.importers import cells
    from flopwatch.service.local import LocalService

    paths, here = _files(files), Project.find()
    repository = here.repository
    if commit and not cells.is_sha(commit):
        commit = here.require_repository().require(commit)
    try:
        options = importers.Options(
            project or here.name,
            commit=commit,
            date=cells.date_option(date, date_order) if date else None,
            branch=branch,
            device=device,
            variant=variant,
            op=op,
            dtype=dtype,
            shape=cells.shape(shape) if shape else None,
            baseline=baseline,
            forge_url=forge_url,
            decimal=decimal,
            date_order=date_order,
            note=warn,
        )
    except ValueError as error:
        raise InputError(str(error)) from error

    imported = duplicates = rejections = 0
    rejected: list[dict[str, object]] = []
    unread: list[str] = []

    def reject(path: Path, line: int | None, reason: str) -> None:
        nonlocal rejections
        rejections += 1
        if rejections <= _MOST_REJECTIONS:
            rejected.append({"file": str(path), "line": line, "reason": reason})

    with open_database(db) as store:
        find = lru_cache(maxsize=4096)(partial(_find_commit, store, repository, options.project))
        options = replace(options, find_commit=find)
        for path in paths:
            try:
                with nullcontext(path) if path.is_file() else _spooled(path) as readable:
                    added = store.add(importers.read(readable, options, partial(reject, path)))
            except InputError as error:
                unread.append(f"cannot import {path}: {error.message}")
                reject(path, None, error.message)
                continue
            imported, duplicates = imported + added.new, duplicates + added.duplicates
            for reason in added.rejected:
                reject(path, None, reason)
        LocalService(store).analyse()

    if len(unread) == len(paths):
        raise InputError("; ".join(unread))
    if as_json:
        emit_json({"imported": imported, "duplicates": duplicates, "rejected": rejected})
    else:
        for each in rejected[:50]:
            warn(f"{each['file']}{f':{line}' if (line := each['line']) else ''}: {each['reason']}")
        say(f"{imported:,} imported, {duplicates:,} already stored, {rejections:,} rejected.")
    if unread or (rejections and not imported + duplicates):
        raise typer.Exit(2)
