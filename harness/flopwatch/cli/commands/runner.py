from pathlib import Path
from typing import Annotated

import typer

from flopwatch.cli.options import DeviceOption, JsonOption
from flopwatch.cli.output import emit_json
from flopwatch.workflows.runner.start import start_runner


def command(
    config: Annotated[Path, typer.Option(metavar="FILE", help="The server and the repositories.")] = Path(
        "runner.toml"
    ),
    device: DeviceOption = 0,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="Default: HOST-DEVICE.")] = None,
    drain: Annotated[bool, typer.Option("--drain", help="Exit once the queue has nothing for it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Take jobs from a server and measure them on one GPU, until Ctrl-C."""
    jobs = start_runner(config, device, name, drain=drain)
    if as_json:
        emit_json({"jobs": jobs})
