"""Fixtures for tests of findings: a made-up project, and a webhook."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flopwatch.store import open_store
from tests.support.nights import Nights


@pytest.fixture
def nights(sqlite_url):
    with open_store(sqlite_url) as store:
        yield Nights(store)


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.first_statuses.pop(0) if self.server.first_statuses else self.server.status
        if status == 200:
            self.server.posts.append(body)
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook(monkeypatch):
    """A server on loopback that keeps the `posts` it accepts, and answers `first_statuses`, then `status`."""
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts, server.first_statuses, server.status = [], [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FLOPWATCH_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/s3cret")
        yield server
        server.shutdown()
