"""What the titles of a table's columns mean."""

import re
from dataclasses import dataclass

from flopwatch.core.errors import InputError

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

_OTHERS = ("out_dtype", "layout", "status", "reason", "baseline", "branch", "causal")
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


def key(title: str) -> str:
    return re.sub(r"[\W_]", "", _lower(title))


@dataclass(frozen=True)
class Meaning:
    """Of several titles for one column, the lowest `rank` is read. `library` names a baseline."""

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
