"""Does `explain` name the fault of a kernel that was crippled in one known way? Needs an NVIDIA GPU and ncu.

    python benchmarks/crippled_kernels.py

Each kernel is a stock rung with one change. The exit status is 1 unless every fault is named first.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flopwatch.core.paths import bundled

_TILE = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64, "WARPS": 4, "STAGES": 3}


@dataclass(frozen=True)
class Crippled:
    rung: str
    old: str = ""
    new: str = ""
    shape: tuple[int, int, int] = (4096, 4096, 4096)
    macros: dict[str, int] = field(default_factory=lambda: _TILE)


# By the cause that `explain` should give.
CRIPPLED = {
    # No swizzle: the eight rows that ldmatrix reads together lie in the same banks.
    "bank_conflicts": Crippled(
        "tensor-core",
        "using namespace flopwatch;",
        "template <int kRowBytes>\n"
        "static __device__ uint32_t plain(int row, int piece) { return row * kRowBytes + piece * 16; }\n"
        "#define swizzled plain\n"
        "using namespace flopwatch;",
    ),
    # Neighbouring lanes load from different rows.
    "uncoalesced_loads": Crippled(
        "tiled",
        "row = (i + threadIdx.x) / kStep, col = threadIdx.x % kStep",
        "row = threadIdx.x % kBlock, col = (i + threadIdx.x) / kBlock",
        macros={},
    ),
    # Too few registers for the sums and their operands.
    "spills": Crippled("tensor-core", "__launch_bounds__(kThreads)", "__maxnreg__(128)"),
    # 32 large tiles for 132 SMs.
    "too_few_tiles": Crippled(
        "tensor-core", shape=(1024, 1024, 8192), macros=_TILE | {"BLOCK_N": 256, "WARPS": 8}
    ),
}


def write_kernels(folder: Path) -> None:
    stock = bundled("kernels")
    for cause, kernel in CRIPPLED.items():
        source = (stock / "cuda" / kernel.rung / "kernel.cu").read_text()
        if kernel.old and source.count(kernel.old) != 1:
            raise SystemExit(f"{kernel.rung} has changed: it no longer holds '{kernel.old}' once")
        manifest = {
            **{"op": "gemm", "backend": "cuda", "dtype": "bf16", "source": "kernel.cu", "entry": "gemm"},
            "include_dirs": [str(stock / "include")],
            "flags": [f"-D{name}={value}" for name, value in kernel.macros.items()],
            "shapes": [kernel.shape],
        }
        (folder / cause).mkdir(parents=True)
        (folder / cause / "kernel.cu").write_text(source.replace(kernel.old, kernel.new, 1))
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in manifest.items())
        (folder / cause / "variant.toml").write_text("".join(lines))


def flopwatch(folder: str, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "flopwatch", *arguments, "--json"]
    answer = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)
    if "error" in answer:
        raise SystemExit(3)
    return dict(answer)


def main() -> int:
    named = 0
    with tempfile.TemporaryDirectory() as scratch:
        write_kernels(Path(scratch, "kernels"))
        for result in flopwatch(scratch, "run", "--counters", "all")["results"]:
            cause = result["variant"]
            limits = flopwatch(scratch, "explain", "--result", result["id"])["limits"]
            print(f"{cause}:", ", ".join(f"{limit['cause']} {limit['share']:.0%}" for limit in limits))
            named += bool(limits) and limits[0]["cause"] == cause
    print(f"{named} of {len(CRIPPLED)} named first")
    return int(named < len(CRIPPLED))


if __name__ == "__main__":
    sys.exit(main())
