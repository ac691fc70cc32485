"""The build cache. An entry is valid while no file that the build read has changed.

Files inside the checkout are named relative to it, so an export of another commit finds the same entry.
"""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from flopwatch.build.artifact import Artifact
from flopwatch.core.paths import cache_dir
from flopwatch.core.records import Model

# Raise it when entries change in form or meaning.
_VERSION = 1
LIMIT_BYTES = 5 << 30
# A sweep builds everything first, and may import a module hours later.
_IN_USE_S = 24 * 3600


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _content(path: str, *_stamp: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]


def content_hash(path: Path) -> str | None:
    try:
        stat = path.stat()
        return _content(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except OSError:
        return None


@contextmanager
def _locked(how: int) -> Iterator[None]:
    """Holds the cache's lock: shared to read or add an entry, exclusive to remove entries."""
    with (cache_dir("locks") / "builds.lock").open("a+") as lock:
        fcntl.flock(lock, how)
        yield


def _last_used_first(folders: Iterable[Path]) -> list[tuple[float, Path]]:
    return sorted(((folder.stat().st_mtime, folder) for folder in folders), reverse=True)


def prune() -> None:
    """Removes the least recently used entries beyond the limit. If it cannot now, a later build will."""
    with suppress(OSError), _locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
        total = 0
        for used, folder in _last_used_first(cache_dir("builds").glob("*/*/")):
            total += sum(path.stat().st_size for path in (folder, *folder.iterdir()))
            if total > LIMIT_BYTES and used < time.time() - _IN_USE_S:
                shutil.rmtree(folder, ignore_errors=True)
                with suppress(OSError):
                    folder.parent.rmdir()


class _Entry(Model):
    files: dict[str, str | None]
    namesakes: list[str]
    artifact: Artifact


class CacheSlot:
    """The cache entries of one command line. `searched` are its include folders."""

    def __init__(self, key: object, tree: Path, searched: Sequence[Path]) -> None:
        self._folder = cache_dir("builds") / digest(_VERSION, key)
        self._tree = tree
        self._searched = searched

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._tree) if path.is_relative_to(self._tree) else path)

    def _namesakes(self, files: Iterable[str]) -> list[str]:
        """The searched files named like one of `files`. A new one can hide a header later on the path."""
        names = {name.rpartition("/")[2] for name in files}
        return sorted(
            {
                self._name(Path(folder) / name)
                for top in self._searched
                for folder, _, found in os.walk(top)
                for name in names.intersection(found)
            }
        )

    def find(self) -> Artifact | None:
        with _locked(fcntl.LOCK_SH):
            for _, folder in _last_used_first(self._folder.glob("*/")):
                with suppress(OSError, ValueError):
                    entry = _Entry.model_validate_json((folder / "entry.json").read_bytes())
                    found = entry.artifact.in_folder(folder)
                    if (
                        all(content_hash(self._tree / name) == stored for name, stored in entry.files.items())
                        and self._namesakes(entry.files) == entry.namesakes
                        and all(path.is_file() for path in found.modules.values())
                    ):
                        os.utime(folder)
                        return found.model_copy(update={"cached": True})
        return None

    def store(self, artifact: Artifact, read: Iterable[Path], started_ns: int, *, reusable: bool) -> Artifact:
        """Moves the module into the cache. It will be found again only if `reusable`."""
        paths = {Path(os.path.normpath(path)) for path in read}
        # The checkout's own files first: they are the likeliest to differ.
        names = sorted(map(self._name, paths), key=lambda name: (name.startswith("/"), name))
        files = {name: content_hash(self._tree / name) for name in names}
        edited = any(
            path.exists() and path.stat().st_mtime_ns in range(started_ns, time.time_ns()) for path in paths
        )
        artifact = artifact.model_copy(
            update={"sources": [name for name in names if not name.startswith("/")]}
        )
        with _locked(fcntl.LOCK_SH):
            self._folder.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=self._folder))
        for path in artifact.modules.values():
            shutil.move(path, folder)
        if reusable and not edited:
            entry = _Entry(files=files, namesakes=self._namesakes(files), artifact=artifact.in_folder(Path()))
            (folder / "draft").write_text(entry.model_dump_json(exclude_defaults=True))
            (folder / "draft").replace(folder / "entry.json")
        return artifact.in_folder(folder)
