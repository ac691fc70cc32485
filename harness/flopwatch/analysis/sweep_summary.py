"""Sums up a sweep: each variant's geometric mean over its shapes, and its worst shape."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from flopwatch.core.records import Shape
from flopwatch.core.result_view import ResultView


@dataclass(frozen=True)
class VariantSummary:
    """`rate`, `ratio` and `best_ratio` are geometric means over those of its `measured` shapes with one.

    The worst shape has the lowest ratio to its fastest baseline; with no baselines, the lowest rate.
    """

    variant: str
    device: str | None
    commit: str | None
    shapes: int
    measured: int
    unit: str
    rate: float | None
    ratio: float | None
    best_ratio: float | None
    worst_shape: Shape | None
    worst_rate: float | None
    worst_ratio: float | None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None


def summarise(views: Sequence[ResultView]) -> list[VariantSummary]:
    groups: dict[tuple[str, str | None, str | None], list[ResultView]] = defaultdict(list)
    for view in views:
        groups[view.variant, view.device, view.commit].append(view)
    summaries = []
    for key, group in groups.items():
        measured = [view for view in group if view.status == "ok"]
        compared = [view for view in measured if view.best_ratio]
        worst = min(compared or measured, key=lambda view: view.best_ratio or view.rate or 0, default=None)
        summaries.append(
            VariantSummary(
                *key,
                shapes=len(group),
                measured=len(measured),
                unit=group[0].unit,
                rate=_mean([view.rate for view in measured]),
                ratio=_mean([view.ratio for view in measured]),
                best_ratio=_mean([view.best_ratio for view in measured]),
                worst_shape=worst.shape if worst else None,
                worst_rate=worst.rate if worst else None,
                worst_ratio=worst.best_ratio if worst else None,
            )
        )
    return summaries
