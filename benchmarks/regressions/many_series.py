"""The CPU time of storing and analysing one night, with some series and with ten times as many.

    python -m benchmarks.regressions.many_series [SERIES]

After four quiet nights, one more is quiet, and then one commit slows every series. The results are made up.
"""

import sys
import tempfile
import time

from flopwatch.store import open_store
from tests.support.nights import Nights

_SIZES = range(1024, 1034)


def night_s(nights, series, speed):
    records = nights.records({f"kernel{number}": speed for number in range(series // len(_SIZES))})
    started = time.process_time()
    nights.add(records)
    return time.process_time() - started


def main(fewer="2000"):
    times = []
    for series in (int(fewer), 10 * int(fewer)):
        with tempfile.TemporaryDirectory() as scratch, open_store(f"sqlite:///{scratch}/db") as store:
            nights = Nights(store, noise=0.0005, sizes=_SIZES)
            variants = {f"kernel{number}": 500 for number in range(series // len(_SIZES))}
            nights.store.add(record for _ in range(3) for record in nights.records(variants))
            times.append([night_s(nights, series, speed) for speed in (500, 500, 400, 400)][1:])
            told = [(finding.kind, len(finding.changes)) for finding in nights.findings()]
        seconds = [round(each, 1) for each in times[-1]]
        print(f"{series} series: quiet, slowed, the night after: {seconds} s; {told}")
    print("ratios", [round(more / less, 1) for less, more in zip(*times, strict=True)])


if __name__ == "__main__":
    main(*sys.argv[1:])
