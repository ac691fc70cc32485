"""A file lock for each GPU, so that one process measures on it at a time."""

import fcntl
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def lock_device(card: str, before_waiting: Callable[[], None]) -> int:
    """Returns the descriptor that holds the lock. It is shared by all users of the host."""
    folder = Path(os.environ.get("FLOPWATCH_LOCK_DIR", "/tmp"))
    path = folder / f"flopwatch-{re.sub(r'[^A-Za-z0-9-]', '_', card)}.lock"
    # Creating and opening are apart, since Linux refuses O_CREAT on another user's file in /tmp.
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        os.close(created)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        before_waiting()
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor
