"""Runs a build's commands, and finds the first error in what they print."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from flopwatch.core.redact import redact

BUILD_TIMEOUT_S = 900
LOG_CHARACTERS = 200_000
_ERROR = re.compile(
    r"\b(error|fatal)\b ?(#\S+)? *:|undefined reference|\*\*\*|not found$|No such file", re.IGNORECASE
)


def clip_log(log: str) -> str:
    """Cuts the middle out of a long log: the first error is near the start, and the summary at the end."""
    if len(log) <= LOG_CHARACTERS:
        return log
    half = LOG_CHARACTERS // 2 - 50
    return f"{log[:half]}\n[{len(log) - 2 * half} characters left out]\n{log[-half:]}"


def first_error(log: str) -> str | None:
    return next((line.strip()[:500] for line in log.splitlines() if _ERROR.search(line)), None)


@dataclass
class CommandRunner:
    """Runs the commands of a batch of builds, and kills them all on an interrupt."""

    _running: set[int] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _stopped: bool = False

    def run(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> tuple[int, str]:
        """Returns the exit status and the output, with stderr merged in."""
        with self._lock:
            if self._stopped:
                raise KeyboardInterrupt
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**environment, "LC_ALL": "C", "PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
            self._running.add(process.pid)
        try:
            output, _ = process.communicate(timeout=BUILD_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output = (
                process.communicate()[0]
                + f"\nerror: the build timed out after {BUILD_TIMEOUT_S} s\n".encode()
            )
        finally:
            with self._lock:
                self._running.discard(process.pid)
        return process.returncode, redact(output.decode(errors="replace").replace("\0", ""))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for group in self._running:
                with suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)
