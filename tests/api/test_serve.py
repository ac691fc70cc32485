import json
import signal
import socket
import time
from urllib.parse import urlsplit

import pytest

from flopwatch.client import ApiError, Client, Unreachable
from flopwatch.core.errors import InputError
from flopwatch.store import open_store
from tests.support.databases import free_port
from tests.support.history import demo
from tests.support.records import sha
from tests.support.serving import serving


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_both_parts_start_on_loopback_and_stop_together(cli, number, status):
    with cli.start("serve", "--port", 0, "--dashboard-port", 0, "--json") as process:
        urls = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
        both = [urls["api"], urls["dashboard"]]
        started = [url.startswith("http://127.0.0.1:") and listening(url) for url in both]
        process.send_signal(number)
        _, errors = process.communicate()
    assert (started, process.returncode) == ([True, True], status)
    assert "Traceback" not in errors
    deadline = time.monotonic() + 30
    while any(map(listening, both)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("option", "other"), [("--port", "--dashboard-port"), ("--dashboard-port", "--port")]
)
def test_a_port_in_use_is_one_line(cli, option, other):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (message,) = cli("serve", option, port, other, 0, status=3).stderr.splitlines()
    assert f"port {port} is in use" in message
    assert message.endswith(option)


def test_the_client_and_the_commands_read_a_server_as_they_do_a_database(cli, sqlite_url):
    with open_store(sqlite_url) as store:
        store.add(demo())
    with serving(cli.folder, "--no-dashboard", "--db", sqlite_url) as urls, Client(urls["api"]) as client:
        assert client.health().database == "sqlite"
        assert [result.id for result in client.results("feature/x")] == ["side-tiled"]
        assert [commit.sha for commit in client.commits(limit=2)] == [sha(5), sha(4)]
        with pytest.raises(ApiError, match="no result") as caught:
            client.result("..")
        assert caught.value.status == 404
        for command in (["results", "v1.0", "--device", "MI350X"], ["history", "tiled", "--last", 3]):
            stored = cli.json(*command, "--db", sqlite_url)
            assert cli.json(*command, "--server", urls["api"], env={"FLOPWATCH_DB": "sqlite://"}) == stored
            both = cli.json(*command, "--server", urls["api"], "--db", sqlite_url, status=2)
            assert both["error"]["message"] == "give either --server or --db"


def test_the_client_says_when_the_api_is_down_or_the_url_bad():
    with Client(f"http://me:hunter2@127.0.0.1:{free_port()}") as client, pytest.raises(Unreachable) as caught:
        client.health()
    assert "flopwatch serve" in caught.value.message
    assert "hunter2" not in caught.value.message
    with pytest.raises(InputError, match="http://host:port"):
        Client("localhost:8000")
