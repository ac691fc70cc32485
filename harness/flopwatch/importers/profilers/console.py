"""Reads what a profiler prints. rocprofv3 marks even good news as E or W, so those marks mean nothing."""

import re
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DROPPED = re.compile(r"Unable to find all counters[^\[\n]{0,200}\[([^\]\n]*)\]\. Found: \[([^\]\n]*)\]")


@dataclass(frozen=True)
class Console:
    """`errors` are Nsight Compute's."""

    text: str
    dropped_counters: list[str]
    result_files: list[str]
    errors: list[str]


def read_console(output: str) -> Console:
    text = _COLOUR.sub("", output)
    dropped = {
        name.strip()
        for asked, found in _DROPPED.findall(text)
        for name in set(asked.split(", ")) - set(found.split(", "))
    }
    return Console(
        text,
        sorted(dropped),
        [name.partition(" (UUID=")[0].strip() for name in re.findall(r"Opened result file: (.+)", text)],
        [error.strip() for error in re.findall(r"==ERROR== (.+)", text)],
    )
