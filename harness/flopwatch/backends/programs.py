"""Finds and runs the vendors' command-line tools, and finds their loaded libraries."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from flopwatch.core.errors import EnvironmentFailure


def find_program(name: str, folders: Iterable[str | Path | None] = ()) -> str | None:
    """The program's path: on PATH, else in one of `folders`."""
    extra = os.pathsep.join(str(folder) for folder in folders if folder)
    return shutil.which(name) or (shutil.which(name, path=extra) if extra else None)


def loaded_libraries(name: str) -> list[str]:
    """The copies of a shared library, such as libhipblaslt, that this process has loaded."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return list(dict.fromkeys(re.findall(rf" (/.*/{name}[-.][^/\n]*)$", maps, re.MULTILINE)))


@cache
def ask_program(*command: str) -> str:
    """The output of a query such as `--version`, cached for the life of the process."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EnvironmentFailure(f"{command[0]} does not run: {error}") from error
    if done.returncode != 0:
        lines = (done.stderr or done.stdout).strip().splitlines() or [""]
        said = lines[-1 if lines[0].startswith("Traceback") else 0]
        raise EnvironmentFailure(f"{' '.join(command)} failed with status {done.returncode}: {said}")
    return done.stdout or done.stderr
