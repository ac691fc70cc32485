"""ctypes bindings of the emulator's shared library."""

import ctypes
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

RIGHT, WRONG, UNSUPPORTED = range(3)
_COUNTS = (
    *("waves", "mfmas", "lds_instructions", "lds_cycles", "lds_conflicts"),
    *("global_instructions", "global_transactions", "global_bytes"),
)
_LINE_BYTES = 128


class CallReport(ctypes.Structure):
    """The verdict and counts of one call of an entry. It matches Report in machine/state.h."""

    _fields_ = (
        ("verdict", ctypes.c_int),
        ("reason", ctypes.c_char * 400),
        ("site", ctypes.c_size_t),
        *((name, ctypes.c_uint64) for name in _COUNTS),
    )

    def counts(self) -> dict[str, float]:
        """The totals and their ratios. A ratio whose divisor is zero is left out."""
        ratios = {
            "lds_conflicts_per_access": (self.lds_conflicts, self.lds_cycles - self.lds_conflicts),
            "global_transactions_per_wave": (self.global_transactions, self.waves),
            "global_line_use_pct": (100 * self.global_bytes, _LINE_BYTES * self.global_transactions),
        }
        totals = {name: getattr(self, name) for name in _COUNTS}
        return totals | {name: round(part / whole, 3) for name, (part, whole) in ratios.items() if whole}


class EmulatorLibrary:
    """The loaded library. Load it before any emulated module, whose symbols are resolved on import."""

    def __init__(self, path: Path, arch: str) -> None:
        self._library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        self._cdna4 = arch == "gfx950"

    def begin(self, tensors: Sequence[tuple[int, int]]) -> None:
        """Starts a call, in which kernels may access these (start, end) ranges of addresses."""
        ranges = (ctypes.c_size_t * (2 * len(tensors)))(*(edge for pair in tensors for edge in pair))
        self._library.emu_begin(ctypes.c_bool(self._cdna4), ranges, len(tensors))

    def end(self) -> CallReport:
        report = CallReport()
        self._library.emu_end(ctypes.byref(report))
        return report


def source_lines(symbolizer: str | None, module: Path, site: int) -> str:
    """The source lines of an instruction, innermost first, as the end of a message; empty if unknown."""
    if not (symbolizer and site):
        return ""
    command = [symbolizer, f"--obj={module}", "--functions=none", hex(site)]
    said = subprocess.run(command, capture_output=True, errors="replace", check=False).stdout
    frames = re.findall(r"^(.+):([1-9]\d*):\d+$", said, re.MULTILINE)
    own = [f"{Path(file).name}:{line}" for file, line in frames if "/emulator/include/" not in file]
    return f" ({', in '.join(own[:1] + own[1:][-3:])})" if own else ""
