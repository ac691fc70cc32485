import os
from pathlib import Path

import pytest

from flopwatch.service.local import LocalService
from flopwatch.store import open_store
from tests.support.cli import Cli
from tests.support.history import demo
from tests.support.serving import LAPTOP, chromium, serving


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with the demo history. A test that needs other results adds a project of its own."""
    folder = tmp_path_factory.mktemp("site")
    url = f"sqlite:///{folder}/site.db"
    with open_store(url) as store:
        service = LocalService(store)
        service.ingest(demo(), [])
        with serving(folder, "--db", url) as addresses:
            yield addresses | {
                "service": service,
                "add": lambda records: service.ingest(records, []),
                "import": lambda *arguments: Cli(folder)("import", *arguments, "--db", url),
            }


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def _context(browser):
    """Shared, so that Streamlit's scripts are loaded and compiled once."""
    context = browser.new_context(viewport=LAPTOP)
    context.set_default_timeout(60_000)
    return context


@pytest.fixture
def page(_context, request):
    """Fails on a script's error or a dialog. With SCREENSHOTS set to a folder, leaves a picture there."""
    opened, faults = _context.new_page(), []
    opened.on("pageerror", faults.append)
    opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield opened
    if folder := os.environ.get("SCREENSHOTS"):
        opened.screenshot(path=Path(folder) / f"{request.node.name}.png")
    opened.close()
    assert faults == []
