"""Turns entries into records, and refuses speeds that the device cannot reach.

Ids are hashes of what was read, so the same numbers are stored once, however their file was saved.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache

from flopwatch.core.errors import InputError
from flopwatch.core.records import Baseline, Device, End, Record, Result, Run
from flopwatch.hardware.devices import SPECS, find_spec
from flopwatch.importers.entries import BadValue, Entry, Source, Timing

_DTYPES = {
    **dict.fromkeys(("float32", "float", "f32"), "fp32"),
    **dict.fromkeys(("float16", "half", "f16"), "fp16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bf16"),
    **dict.fromkeys(
        ("float8", "f8", "e4m3", "f8_fnuz", "fp8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz"), "fp8"
    ),
}
_SCALE = {"TFLOP/s": 1e12, "GB/s": 1e9}
_REMEMBERED_RUNS = 10_000


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _dtype(name: str | None) -> str | None:
    name = name and name.lower().removeprefix("torch.")
    return _DTYPES.get(name or "", name)


@lru_cache(maxsize=256)
def _device(name: str, backend: str | None) -> Device:
    # MI300 and MI350 each name several boards; MI325 and MI355 only one.
    spec = find_spec(re.sub(r"(?i)\bmi[ -]?(?:(\d{3})[ -]?x|(325|355))\b", r"MI\1\2X", name))
    if spec:
        partition = re.search(r"\(([1-9]\d{0,3}) CUs\)", name)
        return spec.device(int(partition[1]) if partition else None)
    if name.lower().startswith("gfx"):
        return Device(backend="rocm", name=name.lower(), arch=name.lower())
    return Device(backend=backend or "unknown", name=name)


def _peak(device: Device, entry: Entry) -> float:
    """In the entry's unit. Where the board or the dtype is not known, the highest that it could be."""
    boards = [device] if device.peak_tflops else [s.device() for s in SPECS.values() if s.arch == device.arch]
    if entry.unit == "GB/s":
        peaks = [(board.peak_bytes_per_s or math.inf) / 1e9 for board in boards]
    else:
        peaks = [b.peak_tflops.get(entry.dtype or "") or max(b.peak_tflops.values()) for b in boards]
    return max(peaks, default=math.inf)


def _rate(entry: Entry, timing: Timing) -> float | None:
    work = entry.bytes if entry.unit == "GB/s" else entry.flops
    return timing.rate or (work / timing.time_s / _SCALE[entry.unit] if work and timing.time_s else None)


def _check(entry: Entry, timing: Timing, device: Device, what: str) -> None:
    rate, peak = _rate(entry, timing), _peak(device, entry)
    if rate and rate > peak:
        limit = " ".join(filter(None, [device.name, entry.dtype if entry.unit == "TFLOP/s" else None]))
        raise BadValue(
            f"{what} {rate:.7g} {entry.unit} is above the peak of {limit}, {peak:.0f}: check its unit"
        )


def _result(entry: Entry, run: str, device: Device, source: Source) -> Result:
    sizes = [entry.shape.get(name) for name in "mnk"]
    if entry.op == "gemm" and entry.flops is None and all(type(size) is int for size in sizes):
        entry.flops = 2.0 * math.prod(int(size or 0) for size in [*sizes, entry.shape.get("batch", 1)])
    _check(entry, entry.timing, device, "the speed")
    rate, time_s = _rate(entry, entry.timing), entry.timing.time_s
    baselines = []
    for name, timing in entry.baselines.items():
        try:
            _check(entry, timing, device, "only the baseline is left out: its")
        except BadValue as error:
            source.reject(entry.line, str(error))
            continue
        its_rate = _rate(entry, timing)
        by_time = timing.time_s / time_s if timing.time_s and time_s else None
        ratio = rate / its_rate if rate and its_rate else by_time
        baselines.append(Baseline(name=name, time_s=timing.time_s, reported_rate=timing.rate, ratio=ratio))

    # A time that was rounded for print would give another rate than the file's own, which is then kept.
    for timing in (entry.timing, *entry.baselines.values()):
        derived = _rate(entry, Timing(timing.time_s))
        if timing.rate and derived and not math.isclose(timing.rate, derived, rel_tol=1e-6):
            entry.flops = entry.bytes = None
    identity = (
        entry.variant,
        entry.op,
        entry.dtype,
        entry.out_dtype,
        entry.layout,
        entry.shape,
        entry.status,
    )
    # A spreadsheet keeps 15 digits of a number, and shows fewer.
    speed = [value and f"{value:.6g}" for value in (time_s, entry.timing.rate, *(b.ratio for b in baselines))]
    return Result(
        **{name: value for name, value in vars(entry).items() if name in Result.model_fields}
        | {"baselines": baselines},
        id=_hash(run, identity, speed, [each.name for each in baselines]),
        run=run,
        time_s=time_s,
        reported_rate=entry.timing.rate,
    )


def _run(run: str, entry: Entry, device: Device, protocol: str, source: Source) -> Run:
    commits = []
    if entry.commit:
        commit = source.options.find_commit(entry.commit)
        date = commit.committed_at or entry.committed_at or entry.measured_at
        commits = [commit.model_copy(update={"committed_at": date})]
    return Run(
        id=run,
        project=source.options.project,
        purpose="import",
        origin="imported",
        started_at=entry.measured_at or entry.committed_at or datetime.now(UTC),
        protocol=protocol,
        device=device,
        commit=entry.commit,
        commits=commits,
        dirty=entry.dirty,
        branch=entry.branch,
        forge_url=source.options.forge_url,
        host=entry.host,
        environment=entry.environment,
        note=f"imported from {source.path.name}",
    )


def to_records(kind: str, entries: Iterable[Entry], source: Source) -> Iterator[Record]:
    options, protocol = source.options, f"imported/{kind}"
    begun: set[str] = set()
    for entry in entries:
        name = entry.device or options.device
        if not name:
            raise InputError("it names no device: give one, as in --device MI325X")
        records: list[Record] = []
        with source.entry(entry.line):
            device = _device(name, entry.backend)
            entry.dtype, entry.out_dtype = _dtype(entry.dtype or options.dtype), _dtype(entry.out_dtype)
            entry.branch = entry.branch or options.branch
            entry.committed_at = entry.committed_at or options.date
            sha = entry.commit or options.commit
            entry.commit = sha and options.find_commit(sha).sha
            place = entry.commit or entry.committed_at
            setting = (entry.measured_at, entry.branch, entry.dirty, entry.host, entry.environment)
            run = _hash(options.project, protocol, device.name, place, setting)
            result = _result(entry, run, device, source)
            if run not in begun:
                opening = _run(run, entry, device, protocol, source)
                records += [opening, End(run=run, finished_at=opening.started_at)]
                if len(begun) == _REMEMBERED_RUNS:
                    begun.clear()
                begun.add(run)
            records.append(result)
        yield from records
