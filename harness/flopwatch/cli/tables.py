"""How results look in a terminal."""

from collections.abc import Sequence

from flopwatch.cli.output import print_table, say
from flopwatch.core.formatting import format_number, format_shape
from flopwatch.core.records import FAILURES
from flopwatch.core.result_view import ResultView

FLAG_NOTES = {
    "blocking_launch": "the launch synchronises: that slows every caller, though not this timing",
    "shared_gpu": "another process was using the GPU",
    "thermal_throttle": "the GPU was throttled by heat",
    "busy_cpu": "other processes were using the CPU",
}


def format_rate(view: ResultView) -> str | None:
    rate = view.gbps if view.unit == "GB/s" else view.tflops
    return f"{format_number(rate)} {view.unit}" if rate else None


def print_results(views: Sequence[ResultView]) -> None:
    """One table for each unit, then why any result has no speed or must be read with care."""
    for unit in dict.fromkeys(view.unit for view in views):
        columns = [
            "variant",
            "dtype",
            "shape",
            "status",
            unit,
            "baseline",
            "its " + unit,
            "ratio",
            "95% interval",
            "of peak",
        ]
        rows = [
            [
                view.variant,
                view.dtype,
                format_shape(view.shape),
                view.status,
                format_number(view.gbps if unit == "GB/s" else view.tflops),
                view.baseline,
                format_number(view.baseline_gbps if unit == "GB/s" else view.baseline_tflops),
                view.ratio and f"{view.ratio:.4f}",
                view.ratio_low and f"{view.ratio_low:.4f} to {view.ratio_high:.4f}",
                view.peak_share and f"{view.peak_share:.1%}",
            ]
            for view in views
            if view.unit == unit
        ]
        print_table(columns, rows, right=[*columns[4:5], *columns[6:]])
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
