"""Times the analysis of one night on a history, and on one ten times as long, turn about.

    python -m benchmarks.regressions.scale [URL URL]

The URLs are of two empty databases. Default: SQLite files.
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack

from flopwatch.service.detection import detect_regressions
from flopwatch.store import open_store
from tests.support.nights import Nights

_SHORT = 150
_VARIANTS = dict.fromkeys("abcde", 500.0)
_SIZES = (1024, 2048, 4096, 8192)


def records(nights):
    """Every 25th commit makes one variant a tenth slower, and the 10th after it takes that back."""
    number = len(nights.commits)
    return nights.records(_VARIANTS | {"a": 450.0 if number % 25 < 10 and number > 20 else 500.0})


def main(*urls):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        histories, times = [], ([], [])
        for length, url in zip((_SHORT, 10 * _SHORT), urls or (None, None), strict=True):
            store = stack.enter_context(open_store(url or f"sqlite:///{scratch}/{length}.db"))
            histories.append(Nights(store, sizes=_SIZES))
            histories[-1].add(record for _ in range(length) for record in records(histories[-1]))
        for _ in range(9):
            for nights, its in zip(histories, times, strict=True):
                nights.store.add(records(nights))
                started = time.perf_counter()
                detect_regressions(nights.store)
                its.append(time.perf_counter() - started)
        for nights, its in zip(histories, times, strict=True):
            counts = f"{len(nights.commits)} commits, {len(nights.findings())} findings"
            print(
                f"{counts}: {statistics.median(its) * 1000:.0f} ms for {len(_VARIANTS) * len(_SIZES)} series"
            )
    print(f"ratio {statistics.median(times[1]) / statistics.median(times[0]):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
