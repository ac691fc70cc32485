"""Large and hostile input is refused, or answered and finished later; users' text stays text."""

import gzip
import inspect
import json
import threading

import pytest

from flopwatch.client import ApiError, Client
from flopwatch.core import runfile
from flopwatch.core.csvtext import to_csv
from flopwatch.core.records import Retraction
from flopwatch.service import local
from flopwatch.service.local import LocalService
from tests.support.access import make_token
from tests.support.fleet import run_file, served, until
from tests.support.records import day, sha


def many_samples(count):
    return runfile.HEADER + b'{"record":"result","samples_s":[' + b'"",' * count + b'""]}\n'


def many_keys(count):
    return runfile.HEADER + json.dumps({"record": "result"} | dict.fromkeys(range(count))).encode() + b"\n"


@pytest.mark.parametrize(
    ("make", "count", "words"),
    [
        (many_samples, 3_000_000, "2,000,000 values"),
        (many_keys, 60_000, "50,000 keys"),
        (many_keys, 5000, "of its values"),
    ],
)
def test_a_line_of_very_many_values_is_rejected_by_itself(make, count, words):
    rejected = []
    lines = make(count).splitlines(keepends=True)
    assert list(runfile.decode(lines, "it", lambda *why: rejected.append(why))) == []
    assert [(line, words in reason) for line, reason in rejected] == [(2, True)]


def test_the_server_refuses_very_many_values_in_an_upload_and_in_a_body(nights):
    with served(nights.store) as url, Client(url, make_token(nights.store)) as client:
        for send in (
            lambda: client.upload(gzip.compress(many_samples(3_000_000), 1)),
            lambda: client.request("POST", "/jobs", json={"devices": [0] * 100_000}),
        ):
            with pytest.raises(ApiError, match="values") as refusal:
                send()
            assert refusal.value.status == 413


def test_a_long_analysis_does_not_hold_up_its_uploads_answer(nights, monkeypatch):
    nights.sweep(times=3)
    go, detect = threading.Event(), local.detect_regressions
    monkeypatch.setattr(local, "detect_regressions", lambda *a, **k: go.wait(60) and detect(*a, **k))
    monkeypatch.setattr(local, "_ANALYSIS_WAIT_S", 0.01)
    with served(nights.store) as url, Client(url, make_token(nights.store)) as client:
        answer = client.upload(run_file(nights.records("wrong")))
        go.set()
        assert (answer.imported, "still being analysed" in answer.notes[0]) == (1, True)
        assert until(nights.findings)[0].kind == "wrong"


def test_a_restarted_server_finishes_the_analysis_of_results_and_of_retractions(nights):
    nights.sweep(times=3)
    nights.store.add(nights.records("wrong"))
    with served(nights.store):
        until(nights.findings)
    nights.store.add([Retraction(result=nights.results[-1], reason="a bad card", retracted_at=day(9))])
    with served(nights.store):
        assert until(lambda: nights.only().state == "dismissed")


def test_a_triage_during_an_analysis_is_kept(nights, monkeypatch):
    nights.sweep(times=3)
    (finding,) = nights.sweep("wrong")
    write, waiting = nights.store.write, [finding.id]

    def triaged_first():
        if waiting and inspect.stack()[1].function == "_analyse":
            LocalService(nights.store).triage(waiting.pop(), "accepted", "mine")
        return write()

    monkeypatch.setattr(nights.store, "write", triaged_first)
    nights.sweep()
    assert (waiting, nights.only().state, nights.only().course) == ([], "accepted", "ended")


def test_a_finding_and_a_report_can_be_asked_for_in_part(nights):
    nights.sizes = range(16, 21)
    nights.sweep()
    (finding,) = nights.sweep("wrong")
    with served(nights.store) as url, Client(url) as client:
        detail, report = client.finding(finding.id, limit=2), client.report("demo", sha(1), [sha(0)], limit=2)
    assert (len(detail.changes), detail.total_changes, len(report.rows), report.total_rows) == (2, 5, 2, 5)


def test_escape_codes_reach_no_csv_and_a_note_forges_no_line(nights, cli, sqlite_url):
    assert to_csv([{"reason": "\x1b[2J\rok"}]).splitlines()[1] == "?[2J?ok"
    nights.sweep()
    (finding,) = nights.sweep("wrong")
    LocalService(nights.store).triage(finding.id, "open", "hm\n  2025-01-01 00:00 fixed, by measurement")
    log = cli("findings", "show", finding.id, "--db", sqlite_url).stdout.partition("Triage\n")[2]
    assert len(log.splitlines()) == 2
