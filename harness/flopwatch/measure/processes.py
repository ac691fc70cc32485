"""The parent's handles to the fork server and its worker processes."""

import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, ClassVar

from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.redact import child_environment, redact
from flopwatch.measure.forkserver import MESSAGE

_OUTPUT_TAIL = 16_000


def _tail(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    data = os.pread(file.fileno(), _OUTPUT_TAIL, max(0, size - _OUTPUT_TAIL))
    return redact(data.decode(errors="replace").replace("\0", ""))


class ForkServer:
    """The fork server's process. It starts at once, so that torch is imported in the background."""

    _early: ClassVar[list["ForkServer"]] = []

    @classmethod
    @contextmanager
    def started_early(cls, environment: Mapping[str, str]) -> Iterator[None]:
        """Starts one before the backend is known. `take` reuses it if its environment matches."""
        with suppress(ModuleNotFoundError):
            cls._early.append(cls(environment))
        try:
            yield
        finally:
            while cls._early:
                cls._early.pop().close(has_workers=False)

    @classmethod
    def take(cls, environment: Mapping[str, str]) -> "ForkServer":
        if cls._early:
            early = cls._early.pop()
            if early._environment == environment:
                return early
            early.close(has_workers=False)
        return cls(environment)

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError(name="torch")
        # Workers run here, so what a kernel or a dying driver writes stays out of the user's folders.
        self._folder = tempfile.TemporaryDirectory(prefix="flopwatch-worker-")
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        inherited = child_environment() | dict(environment)
        if paths := inherited.get("PYTHONPATH"):
            inherited["PYTHONPATH"] = os.pathsep.join(
                str(Path(path).absolute()) for path in paths.split(os.pathsep)
            )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", "flopwatch.measure.forkserver", str(theirs.fileno())],
                cwd=self._folder.name,
                env=inherited,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                # A Ctrl-C or a kill of the command's group must miss it, for it cleans up after one.
                process_group=0,
            )

    def ask(self, pid: int, descriptors: list[int]) -> int:
        try:
            socket.send_fds(self._control, [MESSAGE.pack(pid)], descriptors)
            answer = self._control.recv(MESSAGE.size)
        except ConnectionError:
            answer = b""
        if not answer:
            said = _tail(self._output).strip().rpartition("\n")[2] or "it was killed"
            raise EnvironmentFailure(
                f"the process that imports torch has ended: {said}. Try python -c 'import torch'"
            )
        return int(MESSAGE.unpack(answer)[0])

    def close(self, *, has_workers: bool) -> None:
        self._control.close()
        if not has_workers:
            self._process.kill()
        self._process.wait()
        self._output.close()
        self._folder.cleanup()


class Worker:
    def __init__(self, forkserver: ForkServer) -> None:
        self._forkserver = forkserver
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        with theirs:
            self.pid = forkserver.ask(0, [theirs.fileno(), self._output.fileno()])

    def end(self) -> tuple[int, str]:
        """Kills it and all that it started. Returns its exit status, and the end of what it printed."""
        status = self._forkserver.ask(self.pid, [])
        output = _tail(self._output)
        self.forget()
        return status, output

    def forget(self) -> None:
        self.connection.close()
        self._output.close()
