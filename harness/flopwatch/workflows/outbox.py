"""The outbox: run files that a database or a server does not yet have whole."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flopwatch.core import runfile
from flopwatch.core.paths import state_dir


@dataclass(frozen=True)
class Outbox:
    """A run file is in it while an empty file with `suffix`, one for each destination, lies beside it."""

    suffix: str

    def add(self, run_file: Path) -> None:
        run_file.with_suffix(self.suffix).touch()

    def remove(self, run_file: Path) -> None:
        # If the marker cannot be removed the file is sent again, which does no harm.
        with suppress(OSError):
            run_file.with_suffix(self.suffix).unlink()

    def waiting(self) -> list[Path]:
        """The files that are no longer being written, oldest first."""
        markers = sorted((state_dir() / "runs").glob(f"*{self.suffix}"))
        files = [marker.with_suffix(".jsonl") for marker in markers]
        return [file for file in files if file.exists() and not runfile.is_being_written(file)]
