"""Triage and retraction by the command line and the API, and what carries them elsewhere."""

import json

import pytest
from fastapi.testclient import TestClient

from flopwatch.core.records import Profile, SavedFinding
from flopwatch.service.local import LocalService
from flopwatch.store import open_store
from flopwatch.store.export import export
from flopwatch_api.app import create_app
from tests.support.access import admin
from tests.support.nights import Nights
from tests.support.records import sha


def slowed(nights, variant="tiled"):
    nights.sweep({variant: 500}, times=5)
    return nights.sweep({variant: 400})[0]


def test_the_commands(nights, cli, sqlite_url):
    cli.env["FLOPWATCH_DB"] = sqlite_url
    finding = slowed(nights)
    for shown in (cli("findings").stdout, cli("findings", "show", finding.id).stdout):
        assert finding.headline in shown and "paired/cold/normal/v1" in shown
    assert "did you mean 'accepted'" in cli("findings", "triage", finding.id, "accept", status=2).stderr
    cli("findings", "triage", finding.id[:5], "accepted", "--note", "buys accuracy")
    assert cli.json("findings", "list") == {"findings": []}
    assert cli.json("findings", "list", "--all")["findings"][0]["note"] == "buys accuracy"
    assert cli.json("findings", "show", "nothing", status=2)["error"]["code"] == "not_found"
    assert "no result 'x'" in cli("retract", nights.results[-1], "x", "--reason", "why", status=2).stderr
    assert cli.json("retract", nights.results[-1], "--reason", "why")["retracted"] == nights.results[-1:]


def test_the_routes(store):
    nights = Nights(store)
    finding = slowed(nights)
    api = TestClient(create_app(store), base_url="http://127.0.0.1/api/v1", headers=admin(store))
    (listed,) = api.get("/findings", params={"series": finding.changes[0].series}).json()["items"]
    assert (listed["commit"], listed["result"]) == (sha(5), nights.results[-1])
    assert api.get(f"/findings/{finding.id}").json()["commits"][0]["subject"] == "5"
    assert api.get("/findings/%25").status_code == 404
    assert api.post(f"/findings/{finding.id}/triage", json={"state": "gone"}).status_code == 422
    answer = api.post(f"/findings/{finding.id}/triage", json={"state": "confirmed", "note": "a\0b"})
    assert answer.json()["state"] == "confirmed"
    assert api.get("/findings", params={"state": ["open", "fixed"]}).json()["items"] == []
    route = f"/results/{nights.results[0]}/retraction"
    assert api.post(route, json={"reason": " "}).status_code == 422
    assert api.post(route, json={"reason": "a race"}).json()["retraction"] == "a race"


def test_the_explanation_holds_resources_counters_and_environment(nights):
    def night(speed, spills, l2_hit_pct, driver):
        records = nights.records(speed, spills=spills, environment={"driver": driver})
        metrics = {"l2_hit_pct": l2_hit_pct, "steady": 1.0}
        profile = Profile(id=records[-1].id, result=records[-1].id, tool="t", valid=True, metrics=metrics)
        nights.add([*records, profile])

    for figures in [(500, 0, 80.0, "1")] * 4 + [(400, 9, 60.0, "2")]:
        night(*figures)
    detail = LocalService(nights.store).finding(nights.findings()[0].id)
    assert [(d.name, d.before, d.after) for d in detail.resources + detail.counters + detail.environment] == [
        ("vgprs", 128, 256),
        ("spills", 0, 9),
        ("l2_hit_pct", 80, 60),
        ("driver", "1", "2"),
    ]


@pytest.mark.parametrize("analysed_first", [False, True])
def test_an_export_carries_triage_and_retractions(nights, tmp_path, analysed_first):
    LocalService(nights.store).triage(slowed(nights).id, "accepted", "worth it")
    LocalService(nights.store).retract(nights.results[:1], "a race")
    with nights.store.read() as connection:
        records = list(export(connection))
    with open_store(f"sqlite:///{tmp_path}/copy.db") as store:
        copy = Nights(store)
        if analysed_first:
            copy.add(record for record in records if record.record != "finding")
        copy.add(records)
        assert (copy.only().state, copy.only().note) == ("accepted", "worth it")
        LocalService(store).triage(copy.only().id, "open", "later")
        copy.add(records)
        assert copy.only().note == "later"
        with store.read() as connection:
            assert [record.reason for record in export(connection) if record.record == "retraction"] == [
                "a race"
            ]
        assert "finding: id" in store.add([SavedFinding(project="demo", finding={})]).rejected[0]


def test_a_finding_is_announced_once_even_after_a_failure_and_the_url_stays_secret(nights, webhook, caplog):
    webhook.status = 500
    with caplog.at_level("INFO"):
        slowed(nights, "<!channel>&")
    assert "answered 500" in caplog.text and "s3cret" not in caplog.text
    webhook.status = 200
    nights.sweep({"<!channel>&": 400}, times=2)
    nights.analyse_again()
    (post,) = webhook.posts
    assert json.loads(post)["text"].startswith("demo: &lt;!channel&gt;&amp; on MI325X: 20% slower")


@pytest.mark.parametrize("url", ["s3cret", "ftp://127.0.0.1/s3cret", "http://[s3cret"])
def test_a_bad_webhook_costs_no_finding(nights, monkeypatch, caplog, url):
    slowed(nights)
    monkeypatch.setenv("FLOPWATCH_WEBHOOK_URL", url)
    LocalService(nights.store).announcer.announce()
    assert "not an http or https URL" in caplog.text and "s3cret" not in caplog.text
    assert not nights.only().announced


def test_a_rate_limited_post_is_repeated_after_the_wait_that_the_webhook_names(nights, webhook):
    webhook.first_statuses = [429]
    slowed(nights)
    assert len(webhook.posts) == 1 and nights.only().announced
