"""Reading and driving the dashboard's pages."""

import csv
import re
from urllib.parse import quote

from playwright.sync_api import expect

from tests.support.serving import settle, visit

expect.set_options(timeout=60_000)


def show(page, site, view, project="demo"):
    visit(page, f"{site['dashboard']}/{view}{'&' if '?' in view else '?'}project={quote(project)}")
    expect(page.locator(".fw-alert.fw-bad:not(:has-text('<img'))")).to_have_count(0, timeout=1)


def follow(page, link, title):
    """Clicks, and waits for the view of that title."""
    link.click()
    expect(page.locator(".fw-title")).to_have_text(title)
    settle(page)


def rows(page, table=0):
    """The cells' texts. `table` is its number on the page, or the title of one of its columns."""
    tables = page.locator(".fw-table")
    if isinstance(table, str):
        tables, table = tables.filter(has=page.get_by_role("columnheader", name=table, exact=True)), 0
    texts = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return [
        [" ".join(cell.split()) for cell in row]
        for row in tables.nth(table).locator("tbody tr").evaluate_all(texts)
    ]


def pick(page, label, option):
    box = page.get_by_role("combobox", name=re.compile(f"{label}$"))
    # Scrolling closes an open list, and its event comes a frame later.
    box.scroll_into_view_if_needed()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box.click()
    page.get_by_role("option", name=option, exact=True).click()


def points(page, *texts):
    """The marks of charts whose descriptions hold these texts."""
    return page.locator(
        '[aria-roledescription="point"]' + "".join(f'[aria-label*="{text}"]' for text in texts)
    )


def exported(page, section=None):
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    with download.value.path().open(newline="") as file:
        return [row for row in csv.DictReader(file) if section in (None, row.get("section", section))]
