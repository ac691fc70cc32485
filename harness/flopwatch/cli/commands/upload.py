from pathlib import Path
from typing import Annotated

import typer

from flopwatch.cli.options import JsonOption, ServerOption
from flopwatch.cli.output import emit_json, say
from flopwatch.core import runfile
from flopwatch.core.errors import InputError
from flopwatch.schemas.fleet import Rejection, Uploaded
from flopwatch.workflows.destination import Destination, report_upload


def _files(paths: list[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        inside = runfile.find(path) if path.is_dir() else [path]
        if not inside or not inside[0].is_file():
            raise InputError(f"{path} is neither a run file nor a folder of them: check the path")
        found += inside
    return found


def command(
    server: ServerOption,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="Run files or folders. Default: those that wait for the server."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> int:
    """Send run files to a server. Sending one twice stores nothing twice."""

    destination, answers, unread = Destination(server=server), {}, []
    with destination.open() as client:
        for path in _files(files) if files else destination.outbox.waiting():
            whole = not runfile.is_being_written(path)
            try:
                answers[path] = client.upload_file(path)
            except InputError as error:
                unread.append(error)
                answers[path] = Uploaded(rejected=[Rejection(line=None, reason=error.message)])
            else:
                if whole:
                    destination.outbox.remove(path)
    if unread and len(unread) == len(answers):
        raise unread[0]
    imported = sum(answer.imported for answer in answers.values())
    duplicates = sum(answer.duplicates for answer in answers.values())
    rejected = [{"file": path, **vars(each)} for path, answer in answers.items() for each in answer.rejected]
    if as_json:
        emit_json({"imported": imported, "duplicates": duplicates, "rejected": rejected})
    else:
        for path, answer in answers.items():
            report_upload(path, answer)
        said = f"{imported:,} uploaded, {duplicates:,} already stored, {len(rejected):,} rejected."
        say(said if answers else "No run file waits for this server.")
    return 2 if unread or (rejected and not imported + duplicates) else 0
