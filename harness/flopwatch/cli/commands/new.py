from pathlib import Path
from typing import Annotated

import typer

from flopwatch.backends import get_backend
from flopwatch.cli import options
from flopwatch.cli.output import emit_json, say
from flopwatch.core.paths import project_root
from flopwatch.core.project import kernels_folder, read_settings
from flopwatch.variants.scaffold import scaffold


def command(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    kernels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: the project's kernels/.")
    ] = None,
    backend: options.BackendOption = None,
    python: Annotated[bool, typer.Option("--python", help="In Python, for Triton or any library.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Write a working GEMM variant to start from."""
    root = project_root(Path.cwd())
    chosen = get_backend(backend).name
    written = scaffold(kernels or kernels_folder(root, read_settings(root)), name, chosen, python=python)
    if as_json:
        emit_json({"variant": name, "backend": chosen, "files": written})
        return
    for path in written:
        say(f"wrote {path}")
    where = f" --kernels {kernels}" if kernels else ""
    say(f"try it: flopwatch run{where} --backend {chosen} --only {name} --shape 512x512x512")
