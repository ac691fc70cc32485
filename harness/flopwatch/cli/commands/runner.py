import fcntl
import os
import re
import signal
import socket
import threading
from pathlib import Path
from typing import Annotated

import typer

from flopwatch import __version__
from flopwatch.cli.options import DeviceOption, JsonOption
from flopwatch.cli.output import emit_json
from flopwatch.cli.remote import connect_to
from flopwatch.core.console import warn
from flopwatch.core.errors import EnvironmentFailure, InputError
from flopwatch.core.paths import make_state_dir


def _claim_folder(name: str) -> Path:
    """Locks it until the process ends."""
    folder = make_state_dir() / "runners" / re.sub(r"[^\w-]", "_", name)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(os.open(folder / "lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise EnvironmentFailure(
            f"the runner {name} is already running: give this one another --device or --name",
            code="runner_running",
        ) from None
    return folder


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
    from flopwatch.backends import get_backend
    from flopwatch.cli.uploading import check_server
    from flopwatch.core.tomlfile import validate
    from flopwatch.fleet.config import read_config
    from flopwatch.fleet.perform import Performer, hide_memory
    from flopwatch.fleet.runner import Runner
    from flopwatch.measure.executor import Executor
    from flopwatch.schemas.fleet import Offer

    hide_memory()
    if not config.is_file():
        raise InputError(
            f'{config} does not exist: write server = "URL" in it, '
            'and PROJECT = "GIT-URL" under [repositories]'
        )
    settings = read_config(config)
    check_server(settings.server)
    backend = get_backend(settings.backend)
    name = name or f"{socket.gethostname()}-{device}"
    folder = _claim_folder(name)
    with Executor(backend, device) as executor:
        model = executor.device.name
    facts = {"name": name, "device": model, "projects": list(settings.repositories), "version": __version__}
    offer = validate(Offer, facts, "the runner")
    with connect_to(settings.server) as client:
        runner = Runner(client, offer, Performer(settings, backend.name, device, folder), folder, warn)
        # From a thread, since the signal may come while this one holds the event's lock.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: threading.Thread(target=runner.stop.set).start())
        warn(f"runner {name} ({model}) takes jobs of {', '.join(offer.projects)} from {client.url}")
        jobs = runner.work(drain=drain)
    if as_json:
        emit_json({"jobs": jobs})
