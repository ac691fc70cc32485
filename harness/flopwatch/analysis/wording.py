"""Says in one line what a finding's changes come to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from flopwatch.core.records import Shape
from flopwatch.core.shapes import spell_shape
from flopwatch.findings.model import BREAKAGES, Change, Difference

_VERBS = {
    "wrong": "gives wrong results",
    "crashed": "crashes",
    "timed_out": "times out",
    "build_failed": "no longer builds",
    "missing": "is missing",
    "spills": "has started to spill",
}


def spell_speedup(speedup: float) -> str:
    percent = abs(speedup - 1) * 100
    return f"{percent:.{0 if percent >= 9.95 else 1}f}% {'slower' if speedup < 1 else 'faster'}"


def spell_value(value: str | float | None) -> str:
    if isinstance(value, float | int):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value or "none"


def spell_difference(difference: Difference) -> str:
    return f"{difference.name} {spell_value(difference.before)} → {spell_value(difference.after)}"


def _some(names: Iterable[str], what: str) -> str:
    unique = list(dict.fromkeys(names))
    return " and ".join(unique) if len(unique) <= 2 else f"{unique[0]} and {len(unique) - 1} other {what}"


def _where(changes: Sequence[Change], shapes: Mapping[str, Sequence[Shape]]) -> str:
    """By a rule if there is one that holds of these shapes and of no other that the variants run at."""
    hit = {spell_shape(change.shape): change.shape for change in changes}
    variants = {change.variant for change in changes}
    others = [shape for name in variants for shape in shapes.get(name, ()) if spell_shape(shape) not in hit]
    if len(hit) == 1:
        return f"at {next(iter(hit))}"
    if not others:
        return "at every shape" if variants <= shapes.keys() else f"at {len(hit)} shapes"
    for name in reversed(changes[0].shape):
        inside = [size for shape in hit.values() if type(size := shape.get(name)) is int]
        outside = [size for shape in others if type(size := shape.get(name)) is int]
        if len(inside) == len(hit) and len(outside) == len(others):
            spelled = name.upper() if len(name) == 1 else name
            if min(inside) > max(outside):
                return f"at every {spelled} from {min(inside)}"
            if max(inside) < min(outside):
                return f"at every {spelled} up to {max(inside)}"
    return f"at {_some(hit, 'shapes')}"


def _size(changes: Sequence[Change]) -> str:
    speedups = sorted((change.speedup or 1 for change in changes), key=lambda each: abs(each - 1))
    if abs(speedups[-1] - 1) > 2 * abs(speedups[0] - 1):
        return f"{spell_speedup(speedups[0]).partition('%')[0]} to {spell_speedup(speedups[-1])}"
    return spell_speedup(median(speedups))


def environment_of(changes: Iterable[Change]) -> list[Difference]:
    return list({each.name: each for change in changes for each in change.environment}.values())


def headline(changes: Sequence[Change], device: str | None, shapes: Mapping[str, Sequence[Shape]]) -> str:
    """`changes` come weightiest first. `shapes` are all that each variant runs at."""
    groups: dict[tuple[str, bool], list[Change]] = defaultdict(list)
    for change in changes:
        groups[change.kind, (change.speedup or 1) < 1].append(change)
    clauses = []
    for (kind, _), group in groups.items():
        where = _where(group, shapes)
        if kind in BREAKAGES or kind == "spills":
            clauses.append(_VERBS[kind] if where == "at every shape" else f"{_VERBS[kind]} {where}")
        else:
            clauses.append(f"{'the baseline is ' * (kind == 'baseline')}{_size(group)} {where}")
    subject = _some((change.variant for change in changes), "variants") + (f" on {device}" if device else "")
    text = f"{subject}: {'; '.join(clauses)}"
    if changes[0].kind not in ("environment", "baseline"):
        return text
    causes = [spell_difference(each) for each in environment_of(changes)]
    cause = ", ".join(causes[:3]) + ", and more" * (len(causes) > 3)
    return f"{text}, with {cause}" if cause else f"{text}, with no recorded cause"
