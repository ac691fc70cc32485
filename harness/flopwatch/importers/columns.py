"""The meaning of a table's column titles, and the description of a tool's own columns."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from flopwatch.core.errors import InputError
from flopwatch.importers.entries import Options

# A speed's column: its unit, and the factor that gives that unit (or seconds).
RATES = {"tflops": ("TFLOP/s", 1.0), "gflops": ("TFLOP/s", 1e-3), "gbps": ("GB/s", 1.0)}
TIMES = {"time_s": 1.0, "time_ms": 1e-3, "time_us": 1e-6, "time_ns": 1e-9}
SPEEDS = [side + name for side in ("", "baseline_") for name in (*RATES, *TIMES)]
SIZES = ("m", "n", "k", "batch", "heads", "kv_heads", "seq", "head_dim", "rows", "cols")
LIBRARIES = {
    "hipblaslt": "hipBLASLt",
    "pytorch": "PyTorch",
    "aiter": "AITER",
    "ck": "CK",
    "torch": "PyTorch",
    "rocblas": "rocBLAS",
    "cublaslt": "cuBLASLt",
    "cublas": "cuBLAS",
}

_OTHERS = ("out_dtype", "layout", "status", "reason", "baseline", "branch", "causal", "bias")
# Of two that a table has, the earlier wins.
_SYNONYMS = {
    "commit": "commit_sha commit_hash commit_id git_sha git_commit git_hash sha revision hash",
    "committed_at": "commit_date commit_time date time_stamp datetime run_date",
    "variant": "kernel kernel_name implementation impl provider name",
    "device": "gpu_name device_name gpu",
    "op": "operation",
    "dtype": "precision data_type",
    "shape": "size",
    "batch": "batch_size",
    "heads": "num_heads n_heads",
    "kv_heads": "num_kv_heads n_kv_heads",
    "seq": "seq_len sequence_length n_ctx",
    "correct": "is_correct correctness passed",
    "check": "verification validation disposition result",
    "matches": "match allclose accuracy",
    "batch_count": "b",
    "a_type": "a_dtype dtype_a type_a",
    "b_type": "b_dtype dtype_b type_b",
    "trans_a": "",
    "trans_b": "",
    "arch": "gfx gcn_arch_name",
    "cu_num": "cus num_cus",
}
_UNITS = {
    word: name
    for name, words in {
        "tflops": "tflops teraflops",
        "gflops": "gflops gigaflops",
        "gbps": "gbps gbs",
        "time_s": "s sec seconds",
        "time_ms": "ms msec milliseconds",
        "time_us": "us usec microseconds",
        "time_ns": "ns nsec nanoseconds",
    }.items()
    for word in words.split()
}
_PLAIN_WORDS = {
    *("time", "latency", "runtime", "duration", "elapsed", "throughput", "bandwidth", "perf", "performance"),
    *("speed", "avg", "average", "mean", "median", "kernel", "gpu", "achieved", "in"),
}
_BASELINE_WORDS = {"baseline", "ref", "reference"}


def _lower(text: str) -> str:
    return text.lower().replace("µ", "u").replace("\u03bc", "u")


@lru_cache(4096)
def key(title: str) -> str:
    return re.sub(r"[\W_]", "", _lower(title))


def shape_key(title: str) -> str:
    """A column's title as a key of a shape: `BLOCK M` is `block_m`."""
    return "_".join(re.findall(r"[^\W_]+", title.lower())) or "column"


@dataclass(frozen=True, eq=False)
class TableFormat:
    """A tool's table, as it differs from a plain one. Titles are matched by their `key`.

    `columns` gives the plain column that a title stands for, or `shape.NAME`. `settings` gives the usual
    value of each that says how the kernel was run: any other value joins the variant's name. `ignored` are
    measurements that are not stored. `derive` gives further plain cells from a row's own, by `key`.
    With `has_short_rows`, a row may leave out its last cells.
    """

    recognises: Callable[[set[str]], bool]
    columns: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    ignored: str = ""
    has_short_rows: bool = False
    derive: Callable[[dict[str, str], Options], dict[str, str]] = lambda row, options: {}


@dataclass(frozen=True)
class Meaning:
    """The plain column that a title stands for.

    Of several titles for one column, the lowest `rank` is read. `library` names a baseline.
    """

    column: str
    rank: int
    library: str | None = None


_NAMED = {
    key(word): Meaning(name, rank)
    for name in (*SPEEDS, *SIZES, *_OTHERS, *_SYNONYMS)
    for rank, word in enumerate([name, *_SYNONYMS.get(name, "").split()])
}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(flop|gb)s? ?/ ?s(ec)?\b", r"\1s", _lower(text)))


def unit_named(text: str) -> str | None:
    """The speed's column for the one unit among the words, as `time_ms` for `Runtime (ms)`."""
    units = {_UNITS[word] for word in _words(text) if word in _UNITS}
    return units.pop() if len(units) == 1 else None


def is_plain(title: str) -> bool:
    """Whether it says no more than that it is a speed, as `Avg time` does."""
    return set(_words(title)) <= _PLAIN_WORDS


@lru_cache(4096)
def meaning(title: str) -> Meaning | None:
    """A speed's title is its unit among plain words, as in `Avg time (ms)` or `hipBLASLt TFLOP/s`."""
    if named := _NAMED.get(key(title)):
        return named
    words = set(_words(title))
    units, libraries = words & _UNITS.keys(), words & LIBRARIES.keys()
    if len(units) != 1 or len(libraries) > 1 or words <= {"s", "kernel", "gpu"}:
        return None
    if words - units - libraries - _PLAIN_WORDS - _BASELINE_WORDS:
        return None
    side = "baseline_" if libraries or words & _BASELINE_WORDS else ""
    library = LIBRARIES[min(libraries)] if libraries else None
    return Meaning(side + _UNITS[min(units)], 1 + ("median" not in words) + 2 * bool(library), library)


def without_unit(cell: str, column: str) -> str:
    """`0.25 ms` as `0.25`, if that is the column's unit."""
    match = re.fullmatch(r"(.*\d)\s*(\D{1,15})", cell) if len(cell) < 100 else None
    return match[1] if match and _UNITS.get(key(match[2])) == column.removeprefix("baseline_") else cell


def places_of(titles: list[str], wanted: str | None) -> tuple[dict[str, int], str | None]:
    """Each column's place, and the library that the baseline's titles name: `wanted`, else the first."""
    keys = [key(title) for title in titles]
    # Beside a column A, B is the other matrix and no batch.
    titles = ["" if name == "b" and "a" in keys else title for name, title in zip(keys, titles, strict=True)]
    known = [(found, place) for place, found in enumerate(map(meaning, titles)) if found]
    libraries = [found.library for found, _ in known if found.column.startswith("baseline_")]
    chosen = LIBRARIES.get(key(wanted or ""))
    preferred = [*filter(None, [chosen]), None, *libraries]
    library = next((each for each in preferred if each in libraries), None)
    places: dict[str, int] = {}
    for found, place in sorted(known, key=lambda pair: pair[0].rank):
        if keys.count(keys[place]) > 1:
            raise InputError(f"it has two columns named '{titles[place].strip()}': remove one")
        if found.library == library or not found.column.startswith("baseline_"):
            places.setdefault(found.column, place)
    return places, library
