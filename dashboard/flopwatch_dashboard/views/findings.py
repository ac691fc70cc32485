"""The list of findings."""

from collections.abc import Sequence

from flopwatch.schemas.findings import ACTIVE, STATES, State
from flopwatch_dashboard import controls, finding_parts, markup, views
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.finding_parts import MOST_LISTED

VIEW = views.View("Findings", 5, item="finding")

_SHOWN: dict[str, Sequence[State]] = {"active": ACTIVE, "all": (), **{state: [state] for state in STATES}}


def render(context: Context) -> None:
    labels = {name: name.capitalize() for name in _SHOWN} | {"active": "Open or confirmed"}
    states, project = _SHOWN[controls.choose("state", "State", labels)], context.project.name
    findings = list(context.client.findings(state=states, project=project, limit=MOST_LISTED + 1))
    if findings:
        finding_parts.table(context, findings[:MOST_LISTED])
    else:
        markup.note(
            "There are none. A finding is a change along the main branch, so it takes two clean sweeps."
        )
    if len(findings) > MOST_LISTED:
        markup.note(f"The newest {MOST_LISTED} are shown. The CSV has them all.")
    context.export("findings", lambda: context.client.findings(state=states, project=project))
