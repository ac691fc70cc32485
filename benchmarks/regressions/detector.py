"""Scores the plain detector, cross-validates its threshold by source, and times it beside Apache Otava.

    python -m benchmarks.regressions.detector FOLDER [PYTHON]

FOLDER holds dev.json and score.py. PYTHON is an interpreter that has apache-otava.
"""

import json
import runpy
import subprocess
import sys
import time
from pathlib import Path

from flopwatch.analysis.regressions.change_points import LEAST_ODDS, detect

_THRESHOLDS = (1, 2, 3, 4, 6, 10)
_MOST_FALSE = 0.5
_OTAVA = """
import json, sys, time
from otava.analysis import compute_change_points
series = json.load(open(sys.argv[1]))
started = time.process_time()
found = {s["id"]: [int(c.index) for c in compute_change_points(s["values"])[0]] for s in series}
print(json.dumps([time.process_time() - started, found]))
"""


def main(folder, otava=None):
    path, score = Path(folder) / "dev.json", runpy.run_path(str(Path(folder) / "score.py"))["score"]
    series = json.loads(path.read_text())

    def figures(some, found):
        gpu = score(some, {each["id"]: found[each["id"]] for each in some})["gpu"]
        return gpu["f1"], gpu["fa_per_1000_quiet"]

    found, took = {}, {}
    for odds in _THRESHOLDS:
        started = time.process_time()
        found[odds] = {s["id"]: detect(s["values"], s["higher_is_better"], odds) for s in series}
        took[odds] = time.process_time() - started
        print(f"odds {odds:2}: F1 and false alarms in 1000 quiet points {figures(series, found[odds])}")
    print("recall by points since the step:", score(series, found[LEAST_ODDS])["recall_by_age"])

    gpu = [each for each in series if each["kind"] != "people_tcpd"]
    held_out = {}
    for source in sorted({each["source"].partition(":")[0] for each in gpu}):
        test = [each for each in gpu if each["source"].startswith(source)]
        train = [each for each in gpu if not each["source"].startswith(source)]
        allowed = [odds for odds in _THRESHOLDS if figures(train, found[odds])[1] <= _MOST_FALSE]
        odds = max(allowed, key=lambda odds: figures(train, found[odds])[0])
        held_out |= {each["id"]: found[odds][each["id"]] for each in test}
        print(f"{source}: the others choose odds {odds}, which give {figures(test, found[odds])}")
    print("cross-validated:", figures(gpu, held_out))

    print(f"flopwatch: {took[LEAST_ODDS]:.2f} CPU s")
    if otava:
        seconds, theirs = json.loads(subprocess.check_output([otava, "-c", _OTAVA, path]))
        print(
            f"Otava: {seconds:.2f} CPU s, {figures(series, theirs)}; ratio {took[LEAST_ODDS] / seconds:.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
