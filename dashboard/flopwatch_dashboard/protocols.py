"""Finds the series that a newer version of their protocol has superseded."""

import re
from collections.abc import Iterable

from flopwatch.schemas import Group
from flopwatch_dashboard.context import Context

_VERSIONED = re.compile(r"(.+)/v(\d{1,9})")


def superseded(context: Context, groups: Iterable[Group]) -> set[tuple[str | None, str | None]]:
    """Devices and protocols: the device has a newer version too, and its last sweep did not use this one."""
    versions = {
        (group.device, group.protocol): (match[1], int(match[2]))
        for group in groups
        if (match := _VERSIONED.fullmatch(group.protocol or ""))
    }
    older = {
        (device, protocol)
        for (device, protocol), (name, number) in versions.items()
        if any(key[0] == device and other[0] == name and other[1] > number for key, other in versions.items())
    }
    statuses = context.devices if older else ()
    return older - {(status.device, status.run.protocol) for status in statuses}
