"""A shadow tree: copies of and links to the user's files, in which a Makefile can write freely."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

_LARGEST_COPY = 4 << 20
_LEVELS_OUTSIDE_TREE = 2
_LEFT_OUT = (".git", ".flopwatch", ".venv")


def _copy_or_link(source: Path, target: Path) -> None:
    if source.is_file() and source.stat().st_size <= _LARGEST_COPY:
        shutil.copy(source, target)
        target.chmod(source.stat().st_mode | 0o200)
    else:
        target.symlink_to(source)


class ShadowTree:
    """Copies `folder` and the files just above it, and links to the rest, so that `../` still works."""

    def __init__(self, folder: Path, tree: Path, scratch: Path) -> None:
        # High enough for `../../include`, even where the checkout's top is not known.
        above = folder.parents[min(_LEVELS_OUTSIDE_TREE, len(folder.parents)) - 1]
        self._original = tree if above.is_relative_to(tree) else above
        self._scratch, self._top = scratch, scratch / "tree"
        self.folder, self.root = self._shadow_path(folder), self._shadow_path(tree)
        for parent, children, files in os.walk(folder):
            children[:] = [name for name in children if name not in _LEFT_OUT]
            self._shadow_path(Path(parent)).mkdir(parents=True)
            for path in (Path(parent) / name for name in (*files, *children)):
                if path.is_symlink() or not path.is_dir():
                    _copy_or_link(path, self._shadow_path(path))
        for level in folder.parents[: len(folder.relative_to(self._original).parts)]:
            for path in level.iterdir():
                if os.path.lexists(self._shadow_path(path)):
                    continue
                if level == folder.parent:
                    _copy_or_link(path, self._shadow_path(path))
                else:
                    self._shadow_path(path).symlink_to(path)

    def _shadow_path(self, path: Path) -> Path:
        return self._top / path.relative_to(self._original)

    def prepare(self, output: Path, *, stale: bool) -> None:
        """Makes sure that writing `output` follows no link into the user's tree. If `stale`, removes it."""
        output = Path(os.path.normpath(output))
        if not output.is_relative_to(self._top):
            return
        for folder in reversed(output.parents):
            if folder.is_relative_to(self._top) and folder.is_symlink() and folder.is_dir():
                real = folder.readlink()
                folder.unlink()
                folder.mkdir()
                for path in real.iterdir():
                    (folder / path.name).symlink_to(path)
        if os.path.lexists(output) and not output.is_dir():
            linked = output.readlink() if output.is_symlink() else None
            if stale or linked:
                output.unlink()
            if not stale and linked and linked.is_file():
                shutil.copy(linked, output)

    def originals(self, paths: Iterable[Path]) -> set[Path]:
        """The user's files behind paths in the shadow tree. Build outputs are left out."""
        normal = (Path(os.path.normpath(path)) for path in paths)
        mapped = (
            self._original / path.relative_to(self._top) if path.is_relative_to(self._top) else path
            for path in normal
        )
        return {path for path in mapped if os.path.isfile(path) and not path.is_relative_to(self._scratch)}  # noqa: PTH113
