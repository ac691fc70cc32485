"""Files kept with a result."""

import base64
import hashlib
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from flopwatch.core.errors import InputError
from flopwatch.core.records import Attachment

LARGEST_BYTES = 64 << 20


def attach(result: str, name: str, content: bytes) -> Attachment:
    """An attachment record. The same file always gets the same id."""
    if len(content) > LARGEST_BYTES:
        raise InputError(f"{name} is over the {LARGEST_BYTES >> 20} MiB that a result can keep: trace less")
    identity = hashlib.sha256(f"{result}/{name}/".encode(errors="replace") + content).hexdigest()[:32]
    return Attachment(
        id=identity, result=result, name=name, content_base64=base64.b64encode(content).decode()
    )


def pack(folders: Mapping[str, Path]) -> bytes:
    """A .tar.gz of the folders, under these names."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        for name, folder in folders.items():
            archive.add(folder, name)
    # The gzip header's time would make each packing of the same folder a new file.
    return buffer.getvalue()[:4] + bytes(4) + buffer.getvalue()[8:]


def attach_path(result: str, path: Path) -> Attachment:
    """A file as it is, or a folder packed."""
    name = path.resolve().name.encode(errors="replace").decode()
    try:
        if path.is_dir():
            return attach(result, f"{name}.tar.gz", pack({name: path}))
        with path.open("rb") as file:
            return attach(result, name, file.read(LARGEST_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot attach {path}: {error.strerror}") from error
