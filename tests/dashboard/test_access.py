"""Signing in, and the fleet's page, in a real browser."""

import os
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from flopwatch.client import Client
from flopwatch.core.records import new_id
from flopwatch.store import open_store, tokens
from flopwatch_dashboard.visitor import connected_users, is_own_browser
from tests.support.access import make_token
from tests.support.fleet import offer, submit
from tests.support.history import HOSTILE
from tests.support.records import sweeps
from tests.support.serving import serving, visit


def sign_in(page, token):
    page.get_by_label("Token", exact=True).fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_a_private_dashboard_shows_each_visitor_what_their_own_token_allows(
    page, postgres_url, tmp_path, monkeypatch
):
    expect.set_options(timeout=60_000)
    with open_store(postgres_url) as store:
        store.add(sweeps([500]))
        admin, reader = make_token(store), make_token(store, "read")
        # The server's own environment holds an admin's token, which no visitor may get the use of.
        monkeypatch.setenv("FLOPWATCH_TOKEN", admin)
        monkeypatch.setenv("FLOPWATCH_LOCAL_TOKEN", admin)
        with (
            serving(tmp_path, "--db", postgres_url, "--access", "private") as urls,
            Client(urls["api"], admin) as client,
        ):
            client.claim(new_id(), offer(HOSTILE))
            submit(client, "first")
            submit(client, "second")
            client.claim(new_id(), offer(HOSTILE))
            body, runners = page.locator("body"), f"{urls['dashboard']}/runners"

            visit(page, runners)
            expect(body).to_contain_text("Sign in to go on")
            expect(body).not_to_contain_text("MI325X")
            sign_in(page, "fw_wrong")
            expect(body).to_contain_text("no such token")
            sign_in(page, reader)
            expect(body).to_contain_text("1 running, 1 waiting")
            expect(body).to_contain_text(HOSTILE)
            page.wait_for_function("document.cookie.includes('flopwatch_visit')")
            assert reader not in page.content() + str(page.context.cookies())

            visit(page, f"{urls['dashboard']}/account")
            expect(page.locator(".fw-facts")).to_contain_text("read")
            cookies = page.context.cookies()
            page.context.clear_cookies()
            visit(page, runners)
            expect(body).to_contain_text("Sign in to go on")

            page.context.add_cookies(cookies)
            with store.write() as connection:
                tokens.revoke(connection, reader)
            visit(page, runners)
            expect(body).to_contain_text("is revoked")
            sign_in(page, admin)
            expect(body).to_contain_text("1 running, 1 waiting")
            page.context.clear_cookies()


def test_the_users_who_are_connected_are_known():
    def users():
        return connected_users(Path("/proc/net/tcp").read_text(), port)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert users() == set()
        with socket.create_connection(("127.0.0.1", port)):
            assert users() == {os.getuid()}
    row = "0: 0100007F:C350 {}:2135 01 00000000:00000000 00:00000000 00000000 1001 0 1\n"
    assert [connected_users(row.format(peer), 8501) for peer in ("0100007F", "010200C0")] == [{1001}, set()]


OWN = {"Host": "127.0.0.1:8501", "Origin": "http://127.0.0.1:8501"}


@pytest.mark.parametrize(
    ("headers", "own"),
    [
        (OWN, True),
        ({"Host": "[::1]:8501", "Origin": "http://[::1]:8501"}, True),
        (OWN | {"Origin": "https://example.invalid"}, False),
        (OWN | {"Origin": "http://127.0.0.1:3000"}, False),
        (OWN | {"X-Forwarded-For": "192.0.2.1"}, False),
        ({"Host": "rebound.example.invalid:8501", "Origin": "http://rebound.example.invalid:8501"}, False),
        ({}, False),
    ],
)
def test_only_ones_own_browser_gets_the_local_token(headers, own):
    assert is_own_browser(headers) == own
