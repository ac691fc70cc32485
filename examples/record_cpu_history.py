"""Records cpu-history.jsonl.gz:    python examples/record_cpu_history.py FOLDER

It makes a git repository of two stock kernels in FOLDER, commits the edits below, and sweeps each commit.
"""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

from flopwatch.core import runfile
from flopwatch.core.paths import bundled

AVX2, BLOCKED = "kernels/cpu/avx2/variant.toml", "kernels/cpu/blocked/kernel.cpp"
# Each commit's subject, and the settings that it changes. The others change no kernel.
START = {"ROWS": 2, "VECTORS": 2, "BLOCK_N": 192, "BLOCK_K": 512, "columns": 16}
QUIET: tuple[str, dict[str, int]] = ("Update the notes", {})
COMMITS = [
    ("Add the blocked and avx2 kernels", START),
    *[QUIET] * 4,
    ("avx2: hold a tile of 4 rows by 3 vectors", {"ROWS": 4, "VECTORS": 3}),
    *[QUIET] * 3,
    ("blocked: widen the block to 32 columns", {"columns": 32}),
    *[QUIET] * 5,
    ("avx2: cut the block of K to 16 (a planted regression)", {"BLOCK_K": 16}),
]
SHAPES = ["72x72x72", "96x96x96", "120x120x120", "144x144x144"]
_PRIVATE = {"host": None, "command": None, "log": None}


def _commit(folder: Path, subject: str, settings: dict[str, int]) -> None:
    stock = bundled("kernels").parent
    tuning = "".join(f"{name} = [{value}]\n" for name, value in settings.items() if name.isupper())
    (folder / AVX2).write_text((stock / AVX2).read_text().partition("[tune]")[0] + f"[tune]\n{tuning}")
    source = (stock / BLOCKED).read_text()
    (folder / BLOCKED).write_text(source.replace("kBlockN = 64", f"kBlockN = {settings['columns']}"))
    with (folder / "NOTES").open("a") as notes:
        notes.write(f"{subject}\n")
    identity = ["-c", "user.name=flopwatch", "-c", "user.email=flopwatch@example.invalid"]
    subprocess.run(["git", "add", "."], cwd=folder, check=True)
    subprocess.run(["git", *identity, "commit", "-qm", subject], cwd=folder, check=True)


def main(folder: Path) -> None:
    for part in ("include/cpu", "cpu/avx2", "cpu/blocked"):
        shutil.copytree(bundled("kernels") / part, folder / "kernels" / part)
    (folder / "flopwatch.toml").write_text('name = "cpu-example"\n')
    subprocess.run(["git", "init", "-qb", "main"], cwd=folder, check=True)
    sweep = [sys.executable, "-m", "flopwatch", "run", "--backend", "cpu", "--no-store", "--budget", "0.7"]
    sweep += ["--note", "An example, measured on a CPU. Its last commit has a planted regression."]
    sweep += [f"--shape={shape}" for shape in SHAPES]
    settings: dict[str, int] = {}
    for subject, changed in COMMITS:
        settings |= changed
        _commit(folder, subject, settings)
        subprocess.run(sweep, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    with gzip.open(Path(__file__).with_name("cpu-history.jsonl.gz"), "wb") as file:
        file.write(runfile.HEADER)
        for path in runfile.find(folder / ".flopwatch" / "runs"):
            for record in runfile.read(path, lambda line, why: sys.exit(why)):
                blank = {name: value for name, value in _PRIVATE.items() if hasattr(record, name)}
                file.write(runfile.encode(record.model_copy(update=blank)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
