"""hipblaslt-bench's output and tuning files. Columns are found by name, since each release adds some."""

import re
from collections.abc import Iterator

from flopwatch.hardware.devices import find_spec
from flopwatch.importers import cells
from flopwatch.importers.entries import BadValue, Entry, Source, Timing, positive

NAME = "hipblaslt-bench"

_HEADER = re.compile(r"\s*(?:\[(\d+)\]:?)?\s*((?:function,)?transA,.*)")
_ROW = re.compile(r"\s*(?:\w+,)?[NTC],[NTC],")
_VERSION = re.compile(r"\s*(hipBLASLt version|hipBLASLt git version|Git Version): *(\S+)")
_DEVICE = re.compile(r"\s*Device ID \d+ : (.*)")
_LONGEST_LINE = 1 << 16


def recognises(head: str) -> bool:
    return "transA,transB," in head


def _board(description: str) -> str | None:
    """An architecture alone does not tell the board: gfx950 is both MI350X and MI355X."""
    spec, arch = find_spec(description), re.search(r"gfx[0-9a-f]+", description)
    return spec.name if spec else arch[0] if arch else None


def _entry(line: int, names: list[str], text: str, source: Source) -> Entry:
    values = [value.strip() for value in text.split(",")]
    if len(values) != len(names):
        raise BadValue(f"the row has {len(values)} values and its header {len(names)}")
    row = dict(zip(names, values, strict=True))
    if row.get("grouped_gemm", "0") != "0":
        raise BadValue("it is a grouped GEMM, which has no single shape")
    shape = cells.shape("x".join(row[name] for name in "mnk"))
    if (batch := cells.size(row.get("batch_count", "1"), "batch_count")) > 1:
        shape["batch"] = batch
    plain = {"activation_type": "none", "beta": "0", "bias_vector": "0"}
    extras = ",".join(f"{name}={row[name]}" for name, usual in plain.items() if row.get(name, usual) != usual)
    variant = source.options.variant or "hipBLASLt"
    dtype = row.get("a_type", row["d_type"]).removesuffix("_r")
    return Entry(
        line,
        f"{variant}[{extras}]" if extras else variant,
        "gemm",
        shape,
        Timing(positive(row["us"], "us") / 1e6, positive(row["hipblaslt-Gflops"], "hipblaslt-Gflops") / 1e3),
        dtype="tf32" if row.get("compute_type") == "xf32_r" else dtype,
        out_dtype=row["d_type"].removesuffix("_r"),
        layout=row["transA"] + row["transB"],
        device=_board(row.get("gcnArchName", "")),
        backend="rocm",
    )


def read(source: Source) -> Iterator[Entry]:
    """Of the solutions that were tried for one problem, the fastest is kept."""
    names: list[str] = []
    environment: dict[str, str] = {}
    device: str | None = None
    best: Entry | None = None
    further_solution = winner = False
    with source.open() as file:
        for line, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
            if match := _HEADER.match(text):
                names = [name.strip() for name in match[2].split(",")]
                further_solution, winner = winner or int((match[1] or "0")[:9]) > 0, False
            elif text.lstrip().startswith("Winner:"):
                winner = True
            elif match := _VERSION.match(text):
                environment = environment | {
                    "hipblaslt_commit" if "git" in match[1].lower() else "hipblaslt": match[2]
                }
            elif match := _DEVICE.match(text):
                device = device or _board(match[1])
            elif names and _ROW.match(text):
                with source.entry(line):
                    entry = _entry(line, names, text, source)
                    entry.device, entry.environment = (
                        source.options.device or device or entry.device,
                        environment,
                    )
                    if best and not (further_solution and best.shape == entry.shape):
                        yield best
                    elif best and (best.timing.rate or 0) > (entry.timing.rate or 0):
                        continue
                    best = entry
    if best:
        yield best
