"""Where a command finds its token, and which hosts are loopback."""

import ipaddress
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import cache_dir

TOKEN_VARIABLE = "FLOPWATCH_TOKEN"
LOCAL_TOKEN_VARIABLE = "FLOPWATCH_LOCAL_TOKEN"


def is_loopback(host: str | None) -> bool:
    """By its spelling alone: a name that merely resolves to this machine can be made to."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def names_loopback(host_header: str) -> bool:
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname)
    except ValueError:
        return False


def _local_token_file(port: int) -> Path:
    # The home folder, and so the cache, may be shared by many hosts.
    return cache_dir("servers") / f"{os.uname().nodename}-{port}.token"


@contextmanager
def offering(token: str, port: int) -> Iterator[None]:
    """Lets this user's commands, and nobody else's, find the token of the server on a loopback port."""
    with ExitStack() as stack:
        # Without a cache the server still serves, and commands ask for a token.
        with suppress(OSError, EnvironmentFailure):
            path = _local_token_file(port)
            path.unlink(missing_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                stack.callback(path.unlink, missing_ok=True)
                file.write(f"{os.getpid()} {token}")
        yield


def token_for(server: str) -> str | None:
    """FLOPWATCH_TOKEN; else the token of this user's own `flopwatch serve`, if `server` is that."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    try:
        parts = urlsplit(server)
        if not is_loopback(parts.hostname) or not parts.port:
            return None
        pid, token = _local_token_file(parts.port).read_text().split()
        os.kill(int(pid), 0)  # A server that was killed leaves its file behind.
    except (OSError, ValueError, EnvironmentFailure):
        return None
    return token
