"""The gate's report as Markdown, for a pull request or a job summary."""

import re
from collections import Counter

from flopwatch.core.formatting import format_number, format_shape, format_speedup, short_sha
from flopwatch.schemas.gate import Report, Row

# GitHub refuses a comment of more than 65,536 characters.
_LONGEST = 60_000
_QUIET = ("same", "unmeasured")
_WORDS = {"broke": "fails", "failing": "still fails", "spills": "spills", "unmeasured": "not measured"}


def code(text: str, most: int = 160) -> str:
    """Users' text in a code span, where no markup, link or mention is read, and fit for a table's cell."""
    text = " ".join(text.split())
    text = text[:most] + "…" * (len(text) > most)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * ("`" in text)
    return f"{fence}{pad}{text}{pad}{fence}".replace("|", "\N{BROKEN BAR}") if text else ""


def _change(row: Row) -> str:
    if row.verdict not in ("slower", "faster", "unsure") or not row.speedup:
        return _WORDS.get(row.verdict, row.verdict)
    words = "unsure: " * (row.verdict == "unsure") + format_speedup(row.speedup) + ", and spills" * row.spills
    if row.speedup_low and row.speedup_high:
        words += f" ({row.speedup_low - 1:+.1%} to {row.speedup_high - 1:+.1%})"
    return words


def _line(row: Row, with_protocol: bool) -> str:
    rates = [
        f"{format_number(rate)} {code(row.unit)}" if rate else "" for rate in (row.base_rate, row.head_rate)
    ]
    device = f"{row.device or ''} {(row.protocol or '') * with_protocol}"
    names = (row.variant, device, f"{row.dtype or ''} {format_shape(row.shape)}")
    change = f"**{_change(row)}**" if row.trips else _change(row)
    if row.against:
        change += f" against {code(row.against)}, {code(short_sha(row.base_commit or ''))}"
    return f"| {' | '.join(['❌' * row.trips, *map(code, names), *rates, change, code(row.note or '')])} |"


def render(report: Report) -> str:
    rows, policy = report.rows, report.policy
    tripped = sum(row.trips for row in rows)
    counts = Counter(_WORDS.get(row.verdict, row.verdict) for row in rows)
    failure = f"{tripped} of {len(rows)} results fail the gate" if tripped else "the gate fails"
    lines = [
        f"### flopwatch: {'the gate passes' if report.passed else failure}",
        "",
        f"{code(short_sha(report.head))} against its merge base {code(short_sha(report.base))}: "
        f"{', '.join(f'{count} {words}' for words, count in counts.items())}.",
    ]
    if protocols := sorted({row.protocol for row in rows if row.protocol}):
        lines[-1] += f" Timed by {', '.join(map(code, protocols))}."
    for mark, notes in (("❌", report.problems), ("⚠️", report.warnings)):
        lines += [line for note in notes[:20] for line in ("", f"{mark} {code(note, 400)}")]
    bases = {row.base_commit for row in rows if not row.against} - {report.base}
    if older := sorted(short_sha(sha) for sha in bases if sha):
        stand_ins = ", ".join(map(code, older[:5]))
        lines += ["", f"Where the merge base has no result, an earlier commit stands in: {stand_ins}."]
    if changed := [row for row in rows if row.trips or row.verdict not in _QUIET]:
        lines += ["", "| | Variant | Device | Shape | Base | Head | Change (95% interval) | Note |"]
        lines.append("|---|---|---|---|--:|--:|---|---|")
        room, several = _LONGEST, len({row.protocol for row in rows}) > 1
        for index, line in enumerate(_line(row, several) for row in changed):
            if (room := room - len(line) - 1) < 0:
                lines += ["", f"And {len(changed) - index} more: `flopwatch report --json` has them all."]
                break
            lines.append(line)
    faults = [f"slower by {policy.slower_pct:g}% or more" if f == "slower" else f for f in policy.fail_on]
    return "\n".join([*lines, "", f"The gate fails on: {', '.join(faults) or 'nothing'}."])
