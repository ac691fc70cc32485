"""`flopwatch tune` against measuring every choice in full, on a Hopper GPU and on the CPU.

pytest benchmarks/test_tune.py -s -k cuda
"""

import json
import subprocess
import sys

import pytest
import torch

from flopwatch.variants.variant import format_choice

SEARCHES = {"cuda": ["overlapped", "--shape", "4096"], "cpu": ["avx2", "--shape", "1024"]}


def tune(backend, *arguments):
    search = [*SEARCHES[backend], "--backend", backend]
    command = [sys.executable, "-m", "flopwatch", "tune", *search, "--no-write", "--json"]
    done = subprocess.run([*command, *arguments], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["shapes"][0]


@pytest.mark.parametrize("backend", SEARCHES)
def test_halving_against_the_exhaustive_search(backend, report, tmp_path, monkeypatch):
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setenv("FLOPWATCH_HOME", str(tmp_path))

    def study():
        halving, exhaustive = tune(backend), tune(backend, "--exhaustive")
        scores = {format_choice(entry["choice"]): entry["score"] for entry in exhaustive["finalists"]}
        return {
            "choices": len(scores),
            "dropped": len(exhaustive["dropped"]),
            "found": format_choice(halving["choice"]),
            "best": max(scores, key=scores.get),
            "found_over_best": scores[format_choice(halving["choice"])] / max(scores.values()),
            "worst_over_best": min(scores.values()) / max(scores.values()),
            "halving_s": halving["measuring_s"],
            "exhaustive_s": exhaustive["measuring_s"],
            "time_share": halving["measuring_s"] / exhaustive["measuring_s"],
        }

    report(study)
