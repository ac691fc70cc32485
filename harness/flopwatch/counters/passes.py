"""Chooses counters, and splits AMD's into passes. rocprofv3 aborts, or hangs, on a pass that is too full."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from flopwatch.analysis.counters.dispatch import CYCLES
from flopwatch.core.errors import InputError, suggest

SLOTS = {"SQ": 8, "TCC": 4, "TCP": 4, "TA": 2, "TD": 2, "GRBM": 2, "SPI": 6, "CPC": 2, "CPF": 2, "GDS": 4}
_NAME = re.compile(r"[A-Za-z][\w.]*", re.ASCII)


def choose_counters(wanted: str, sets: Mapping[str, Sequence[str]]) -> list[str]:
    """The counters that `wanted` lists, by set or by the vendor's name, between commas or spaces."""
    named = {**sets, "all": [name for names in sets.values() for name in names]}
    chosen: list[str] = []
    for word in re.findall(r"[^,\s]+", wanted) or [""]:
        if word.lower() in named:
            chosen += named[word.lower()]
        elif _NAME.fullmatch(word) and ("_" in word or not word.islower()):
            chosen.append(word)
        else:
            raise InputError(
                f"unknown counter set '{word}': {suggest(word, named)} (or give counters by their own names)",
                code="unknown_counters",
            )
    return list(dict.fromkeys(chosen))


def block_of(counter: str) -> str | None:
    """The hardware block that a counter takes a slot of. None for a derived one, which takes several."""
    block = counter.partition("_")[0].replace("SQC", "SQ")
    return block if block in SLOTS else None


def plan_passes(counters: Sequence[str]) -> list[list[str]]:
    """As few passes as the slots allow. Each counts cycles too, which shows whether it counted at all."""
    passes: list[list[str]] = []
    alone: list[list[str]] = []
    used: Counter[str] = Counter()
    for counter in dict.fromkeys(counters):
        block = block_of(counter)
        if block is None:
            alone.append([CYCLES, counter])
        elif counter != CYCLES:
            place = used[block] // (SLOTS[block] - (block == "GRBM"))
            used[block] += 1
            if place == len(passes):
                passes.append([CYCLES])
            passes[place].append(counter)
    return passes + alone or [[CYCLES]]
