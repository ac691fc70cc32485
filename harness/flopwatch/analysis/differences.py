"""Which figures differ between two builds or two profiles."""

from collections.abc import Mapping

from flopwatch.schemas.findings import Difference

_COUNTER_NOISE = 0.02
_MOST_COUNTERS = 20


def differences(before: Mapping[str, float], after: Mapping[str, float]) -> list[Difference]:
    """Nothing is said to differ from a side that has no figures at all."""
    return [
        Difference(name=name, before=before.get(name), after=after.get(name))
        for name in {**before, **after}
        if before and after and before.get(name) != after.get(name)
    ]


def counter_differences(before: Mapping[str, float], after: Mapping[str, float]) -> list[Difference]:
    """Those that both sides have and that moved by more than their noise, the largest move first."""
    moves = {
        name: abs(after[name] - value) / max(abs(after[name]), abs(value))
        for name, value in before.items()
        if after.get(name, value) != value
    }
    largest = sorted((name for name in moves if moves[name] > _COUNTER_NOISE), key=lambda name: -moves[name])
    return [
        Difference(name=name, before=before[name], after=after[name]) for name in largest[:_MOST_COUNTERS]
    ]
