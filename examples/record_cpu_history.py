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
# Each commit: its subject, the micro-kernel's rows and vectors, and the width of `blocked`'s block.
# Six rows of three vectors are more accumulators than AVX2 has registers.
COMMITS = [
    ("Add the blocked and avx2 kernels", 2, 2, 16),
    *[("Update the notes", 2, 2, 16)] * 4,
    ("avx2: hold a tile of 4 rows by 3 vectors", 4, 3, 16),
    *[("Update the notes", 4, 3, 16)] * 3,
    ("blocked: widen the block to 32 columns", 4, 3, 32),
    *[("Update the notes", 4, 3, 32)] * 5,
    ("avx2: hold 6 rows (a planted regression: it spills)", 6, 3, 32),
]
SHAPES = ["128x128x128", "192x192x192", "256x256x256", "384x384x384"]
_PRIVATE = {"host": None, "command": None, "log": None}


def _commit(folder: Path, subject: str, rows: int, vectors: int, columns: int) -> None:
    stock = bundled("kernels").parent
    manifest = (stock / AVX2).read_text().partition("[tune]")[0]
    tile = f"ROWS = [{rows}]\nVECTORS = [{vectors}]\nBLOCK_N = [192]\nBLOCK_K = [512]\n"
    (folder / AVX2).write_text(f"{manifest}[tune]\n{tile}")
    (folder / BLOCKED).write_text(
        (stock / BLOCKED).read_text().replace("kBlockN = 64", f"kBlockN = {columns}")
    )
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
    for commit in COMMITS:
        _commit(folder, *commit)
        subprocess.run(sweep, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    with gzip.open(Path(__file__).with_name("cpu-history.jsonl.gz"), "wb") as file:
        file.write(runfile.HEADER)
        for path in runfile.find(folder / ".flopwatch" / "runs"):
            for record in runfile.read(path, lambda line, why: sys.exit(why)):
                blank = {name: value for name, value in _PRIVATE.items() if hasattr(record, name)}
                file.write(runfile.encode(record.model_copy(update=blank)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
