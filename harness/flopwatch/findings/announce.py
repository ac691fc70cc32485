"""Posts each new finding, once, to a webhook in Slack's format. Its URL is a secret, and is never shown."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

# `held` is on the path of every sweep, so the rest is imported when there is something to post.
if TYPE_CHECKING:
    from flopwatch.schemas.findings import Finding
    from flopwatch.store import Store

URL_VARIABLE = "FLOPWATCH_WEBHOOK_URL"
_STALE_AFTER = timedelta(days=7)
_TIMEOUT_S = 10

_log = logging.getLogger("flopwatch")
_held = ContextVar("held", default=False)


@contextmanager
def held() -> Iterator[None]:
    """Keeps announcements back, so that a suspicion can be confirmed or dropped first."""
    token = _held.set(True)
    try:
        yield
    finally:
        _held.reset(token)


def message(finding: Finding) -> dict[str, object]:
    from flopwatch.analysis.wording import format_cause

    lines = [
        f"{finding.project}: {finding.headline} ({finding.protocol or finding.origin})",
        f"{finding.state.capitalize()}; {format_cause(finding)}. See: flopwatch findings show {finding.id}",
    ]
    # Slack reads these three as links and mentions, even with its markup off.
    text = "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {"text": text, "mrkdwn": False}


def _post(url: str, finding: Finding) -> str | None:
    """Why it failed, or None."""
    import httpx2

    # The library logs each request's URL.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    try:
        direct = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
        response = httpx2.post(url, json=message(finding), timeout=_TIMEOUT_S, trust_env=not direct)
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, ValueError):
        return f"{URL_VARIABLE} is not an http or https URL"
    except httpx2.RequestError as error:
        return f"the webhook does not answer ({type(error).__name__})"
    return None if response.is_success else f"the webhook answered {response.status_code}"


def _mark(store: Store, finding: Finding, announced: bool) -> bool:
    """False if another process has done so first."""
    from sqlalchemy import update

    from flopwatch.store.tables.findings import findings

    with store.write() as connection:
        this = update(findings).where(findings.c.id == finding.id, findings.c.announced != announced)
        return bool(connection.execute(this.values(announced=announced)).rowcount)


def announce(store: Store) -> None:
    """Posts the week's findings that are still active. After a failure, the next call tries again."""
    url = os.environ.get(URL_VARIABLE, "").strip()
    if not url or _held.get():
        return

    from flopwatch.schemas.findings import ACTIVE
    from flopwatch.store.findings import load
    from flopwatch.store.tables.findings import findings

    fresh = findings.c.found_at > datetime.now(UTC) - _STALE_AFTER
    with store.read() as connection:
        waiting = load(connection, findings.c.state.in_(ACTIVE), ~findings.c.announced, fresh)
    for finding in waiting:
        if _mark(store, finding, True) and (problem := _post(url, finding)):
            _mark(store, finding, False)
            _log.warning("finding %s is not announced yet: %s. Check %s", finding.id, problem, URL_VARIABLE)
            return
