"""How results look in a terminal."""

from collections.abc import Iterator, Sequence

from flopwatch.cli.output import print_table, say
from flopwatch.core.formatting import format_interval, format_number, format_shape, format_speed
from flopwatch.core.records import FAILURES
from flopwatch.core.result_view import ResultView

FLAG_NOTES = {
    "blocking_launch": "the launch synchronises: that slows every caller, though not this timing",
    "shared_gpu": "another process was using the GPU",
    "thermal_throttle": "the GPU was throttled by heat",
    "busy_cpu": "other processes were using the CPU",
}


def _rows(view: ResultView) -> Iterator[list[str | None]]:
    """The result with its main baseline, then a row for each other baseline."""
    own = [view.variant, view.dtype, format_shape(view.shape), view.status, format_number(view.rate)]
    shares = [f"{share:.1%}" if share else None for share in (view.peak_share, view.roofline_share)]
    if not view.baselines:
        yield [*own, None, None, None, None, *shares]
    for each in view.baselines:
        ratio = f"{each.ratio:.4f}" if each.ratio else None
        interval = format_interval(each.ratio_low, each.ratio_high, 4)
        yield [*own, each.name, format_number(each.rate), ratio, interval, *shares]
        own, shares = [""] * len(own), [""] * len(shares)


def print_results(views: Sequence[ResultView]) -> None:
    """One table for each unit, then why any result has no speed or must be read with care."""
    for unit in dict.fromkeys(view.unit for view in views):
        numbers = [f"its {unit}", "ratio", "95% interval", "of peak", "of roofline"]
        rows = [row for view in views if view.unit == unit for row in _rows(view)]
        print_table(
            ["variant", "dtype", "shape", "status", unit, "baseline", *numbers], rows, right=[unit, *numbers]
        )
    notes: dict[tuple[str, str], list[str]] = {}
    for view in views:
        for note in [view.reason, *(FLAG_NOTES.get(flag) for flag in view.flags)]:
            if note:
                notes.setdefault((view.variant, note), []).append(format_shape(view.shape))
    if notes:
        say()
    for (variant, note), shapes in notes.items():
        say(f"{variant} at {shapes[0] if len(shapes) == 1 else f'{len(shapes)} shapes'}: {note}")


def exit_status(statuses: Sequence[str], problems: Sequence[str] = ()) -> int:
    """1 if a variant or a manifest failed, 3 if nothing at all was measured."""
    if problems or any(status in FAILURES for status in statuses):
        return 1
    return 0 if "ok" in statuses else 3


SPEED_COLUMNS = ("speed", "baseline", "ratio", "95% interval", "other baselines", "of roofline")


def speed_cells(result: ResultView) -> list[str | None]:
    return [
        format_speed(result.rate, result.unit, result.time_s) if result.status == "ok" else result.status,
        format_number(result.baseline_rate),
        None if result.ratio is None else f"{result.ratio:.3f}",
        format_interval(result.ratio_low, result.ratio_high),
        ", ".join(f"{each.ratio:.3f} of {each.name}" for each in result.baselines[1:] if each.ratio) or None,
        f"{result.roofline_share:.1%}" if result.roofline_share else None,
    ]


def remarks(result: ResultView) -> str:
    marks = {"imported": result.origin == "imported", "dirty": result.dirty}
    reason = (result.reason or "").partition("\n")[0][:80]
    return ", ".join(filter(None, [*(name for name, holds in marks.items() if holds), *result.flags, reason]))
